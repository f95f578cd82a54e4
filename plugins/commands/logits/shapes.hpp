// The last axis is the vocabulary, and all others are positions.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <lens/text.hpp>

namespace lens::logits {

using Shape = std::vector<std::uint64_t>;

// Whether one shape's positions are the other's, but for axes of size 1 and neighbouring axes that were merged.
// Equal counts are not enough: [B, T] against [T, B] would pair the wrong rows.
bool have_same_positions(const Shape& a, const Shape& b);

// Along all axes but the last.
Shape coordinates_of(std::uint64_t position, const Shape& shape);

}  // namespace lens::logits
