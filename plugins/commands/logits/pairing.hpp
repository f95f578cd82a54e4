// Finds the logits in both files, and lines them up.
#pragma once

#include <lens/sdk/session.hpp>

#include "outcome.hpp"

namespace lens::logits {

// Selects one tensor of each file and unselects the rest. `names` is the value of --tensor. The result is empty if a
// file's logits cannot be read, which the host reports.
std::optional<Pair> choose_tensors(const Input& reference, const Input& other, std::optional<std::string_view> names);

// Refuses a tensor that cannot be logits.
Side describe(const Input& input, std::uint64_t tensor);

// Whether one shape's positions are the other's, but for axes of size 1 and neighbouring axes that were merged.
// Equal counts are not enough: [B, T] against [T, B] would pair the wrong rows.
bool have_same_positions(const Shape& a, const Shape& b);

// The shape in which two sides are compared. Refuses sides that do not fit each other.
Shape common_shape(const Side& reference, const Side& other, bool trim_vocabulary);

// The tensor itself if it has that shape, else a view of it.
std::uint64_t seen_as(const Input& input, std::uint64_t tensor, const Shape& shape);

}  // namespace lens::logits
