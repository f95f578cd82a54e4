// Views that show a tensor's elements in another order.
#pragma once

#include "entry.hpp"

namespace lens::diff {

using alignment::last_two_swapped;
using alignment::permuted;
using alignment::whole;

// The orders of axes, among those that frameworks disagree on, that turn one shape into the other.
std::vector<Shape> transpositions(const Shape& from, const Shape& to);

// Views of the base and of the other that are equal if `rotary` is how the two differ.
std::pair<View, View> rotary_views(std::uint64_t base, std::uint64_t other, const Shape& shape,
                                   const pair_stats::Rotary& rotary);

}  // namespace lens::diff
