#include "views.hpp"

namespace lens::alignment {

std::uint64_t element_count(const Shape& shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t length : shape) count *= length;
  return count;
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
