// Where a tensor's largest finite magnitude first occurs, and what lies around it.
#pragma once

#include "burst.hpp"
#include "lib/bit_patterns/float_block.hpp"

namespace lens::corruption {

struct Peak {
  std::optional<std::uint64_t> index;
  std::uint64_t magnitude = 0;  // as a pattern
  std::optional<Burst> burst;

  void update(const bit_patterns::FloatBlock& block) {
    const bit_patterns::FloatLayout& layout = block.layout;
    std::uint64_t top = block.largest_magnitude;
    if (top > layout.largest_finite)
      top = bit_patterns::largest_up_to(block.patterns, layout.magnitude_mask, layout.largest_finite);
    if (index && top <= magnitude) return;
    const bool sign_matters = top == 0 && layout.nan_is_negative_zero();
    const auto found = block.find({sign_matters ? layout.nan.mask : layout.magnitude_mask, top, top});
    if (found) *this = {found, top, burst_around(block, *found - block.first_element)};
  }

  void merge(const Peak& next) {
    if (next.index && (!index || next.magnitude > magnitude)) *this = next;
  }
};

}  // namespace lens::corruption
