// Tells a range of a file that came twice from what a model repeats on purpose.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "anchors.hpp"

namespace lens::ranges {

// Two tensors that share more ranges than this share a pattern, or some of their rows.
inline constexpr std::size_t most_repeats = 8;

// Sets `range_repeated_bytes`, and adds one finding for the ranges that lie the same distance from their sources.
void report_repeats(Checkpoint& checkpoint, std::vector<Repeat> repeats);

}  // namespace lens::ranges
