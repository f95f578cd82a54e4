// Shapes, and views that show a tensor's elements in another order.
#pragma once

#include <lens/sdk/session.hpp>

namespace lens::alignment {

using Shape = std::vector<std::uint64_t>;

inline Shape shape_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

std::uint64_t element_count(const Shape& shape);

// Of a row-major index.
Shape coordinates(std::uint64_t element, const Shape& shape);

// `axes` for swapping the last two of `rank`, which is at least 2.
Shape last_two_swapped(std::size_t rank);

// The tensor as it is, with explicit strides.
View whole(std::uint64_t tensor, const Shape& shape);

// As NumPy's `transpose(axes)`.
View permuted(const View& view, const Shape& axes);

}  // namespace lens::alignment
