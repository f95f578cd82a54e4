// Where the NaNs and infinities of a tensor begin. NaN is kept apart because a mask may rightly hold infinities.
#pragma once

#include "lib/bit_patterns/float_block.hpp"

namespace lens::corruption {

struct FirstNonFinite {
  std::optional<std::uint64_t> index;
  std::optional<std::uint64_t> nan_index;

  void update(const bit_patterns::FloatBlock& block) {
    const bit_patterns::FloatLayout& layout = block.layout;
    if (block.largest_magnitude <= layout.largest_finite && !layout.nan_is_negative_zero()) return;
    if (!index) index = block.find(layout.non_finite);
    if (!nan_index) nan_index = block.find(layout.nan);
  }

  void merge(const FirstNonFinite& next) {
    if (!index) index = next.index;
    if (!nan_index) nan_index = next.nan_index;
  }
};

}  // namespace lens::corruption
