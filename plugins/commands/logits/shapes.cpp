#include "shapes.hpp"

#include <algorithm>

namespace lens::logits {
namespace {

// The running products of the axes of positions. Merging two axes only removes one of them.
Shape boundaries(const Shape& shape) {
  Shape products{1};
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] != 1) products.push_back(products.back() * shape[axis]);
  }
  return products;
}

}  // namespace

bool have_same_positions(const Shape& a, const Shape& b) {
  const Shape first = boundaries(a);
  const Shape second = boundaries(b);
  return first.back() == second.back() &&
         (std::ranges::includes(first, second) || std::ranges::includes(second, first));
}

Shape coordinates_of(std::uint64_t position, const Shape& shape) {
  Shape coordinates(shape.size() - 1);
  for (std::size_t axis = coordinates.size(); axis-- > 0; position /= shape[axis]) {
    coordinates[axis] = position % shape[axis];
  }
  return coordinates;
}

}  // namespace lens::logits
