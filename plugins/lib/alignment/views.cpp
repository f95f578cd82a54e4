#include "views.hpp"

#include <numeric>

namespace lens::alignment {

std::uint64_t element_count(const Shape& shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t length : shape) count *= length;
  return count;
}

Shape coordinates(std::uint64_t element, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = element % shape[axis];
    element /= shape[axis];
  }
  return index;
}

Shape last_two_swapped(std::size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[rank - 2], axes[rank - 1]);
  return axes;
}

View whole(std::uint64_t tensor, const Shape& shape) {
  View view{tensor, shape, Shape(shape.size(), 1)};
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    view.stride_elements[axis - 1] = view.stride_elements[axis] * shape[axis];
  }
  return view;
}

View permuted(const View& view, const Shape& axes) {
  View result{view.parent, {}, {}, view.offset_elements};
  for (const std::uint64_t axis : axes) {
    result.shape.push_back(view.shape[axis]);
    result.stride_elements.push_back(view.stride_elements[axis]);
  }
  return result;
}

}  // namespace lens::alignment
