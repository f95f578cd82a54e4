// Where the first finite value below zero lies. -0 is not below zero.
#pragma once

#include "lib/bit_patterns/float_block.hpp"

namespace lens::corruption {

struct FirstNegative {
  std::optional<std::uint64_t> index;

  void update(const bit_patterns::FloatBlock& block) {
    if (index || block.dtype == LENS_F8_E8M0) return;  // which has no sign
    const std::uint64_t sign = block.layout.magnitude_mask + 1;
    index = block.find({sign | block.layout.magnitude_mask, sign | 1U, sign | block.layout.largest_finite});
  }

  void merge(const FirstNegative& next) {
    if (!index) index = next.index;
  }
};

}  // namespace lens::corruption
