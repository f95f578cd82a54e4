// Shapes, and views that show a tensor's elements in another order.
#pragma once

#include <lens/sdk/session.hpp>

namespace lens::alignment {

using Shape = std::vector<std::uint64_t>;

std::uint64_t element_count(const Shape& shape);

// The tensor as it is, with explicit strides.
View whole(std::uint64_t tensor, const Shape& shape);

// As NumPy's `transpose(axes)`.
View permuted(const View& view, const Shape& axes);

}  // namespace lens::alignment
