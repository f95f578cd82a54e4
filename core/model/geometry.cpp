#include "model/geometry.hpp"

#include <numeric>
#include <set>

#include "support/monitor.hpp"

namespace lens::core {
namespace {

bool overlap(const Box& a, const Box& b) {
  for (std::size_t axis = 0; axis < a.origin.size(); ++axis) {
    if (a.origin[axis] >= b.origin[axis] + b.extent[axis] || b.origin[axis] >= a.origin[axis] + a.extent[axis]) {
      return false;
    }
  }
  return true;
}

std::size_t most_divided_axis(const std::vector<Box>& boxes) {
  std::size_t best_axis = 0;
  std::size_t most_cuts = 0;
  for (std::size_t axis = 0; axis < boxes.front().origin.size(); ++axis) {
    std::set<std::uint64_t> cuts;
    for (const Box& box : boxes) cuts.insert(box.origin[axis]);
    if (cuts.size() > most_cuts) {
      most_cuts = cuts.size();
      best_axis = axis;
    }
  }
  return best_axis;
}

}  // namespace

std::uint64_t element_count(std::span<const std::uint64_t> shape) {
  if (contains(shape, 0U)) return 0;
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count = checked_multiply(count, size);
  return count;
}

std::uint64_t span_elements(std::span<const std::uint64_t> extent, std::span<const std::uint64_t> strides) {
  if (strides.empty() || contains(extent, 0U)) return element_count(extent);
  std::uint64_t span = 1;
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    span = checked_add(span, checked_multiply(extent[axis] - 1, strides[axis]));
  }
  return span;
}

Shape dense_strides(std::span<const std::uint64_t> shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

bool is_dense(std::span<const std::uint64_t> extent, std::span<const std::uint64_t> strides) {
  std::uint64_t expected = 1;
  for (std::size_t axis = strides.size(); axis-- > 0; expected *= extent[axis]) {
    if (extent[axis] > 1 && strides[axis] != expected) return false;
  }
  return true;
}

bool is_monotonic(std::span<const std::uint64_t> extent, std::span<const std::uint64_t> strides) {
  std::uint64_t inner_span = 1;
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    if (extent[axis] > 1 && strides[axis] < inner_span) return false;
    inner_span += (extent[axis] - 1) * strides[axis];
  }
  return true;
}

std::uint64_t flat_offset(std::span<const std::uint64_t> coordinates, std::span<const std::uint64_t> strides) {
  return std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(), std::uint64_t{0});
}

Shape coordinates_of(std::uint64_t element, std::span<const std::uint64_t> shape) {
  Shape coordinates(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; element /= shape[axis]) coordinates[axis] = element % shape[axis];
  return coordinates;
}

std::vector<Box> boxes_of_range(std::uint64_t first, std::uint64_t count, std::span<const std::uint64_t> shape) {
  if (shape.empty()) return std::vector<Box>(count);
  const Shape strides = dense_strides(shape);
  std::vector<Box> boxes;
  while (count > 0) {
    // The outermost axis along which a whole step starts here and fits.
    std::size_t axis = 0;
    while (first % strides[axis] != 0 || strides[axis] > count) ++axis;
    Box box{coordinates_of(first, shape), Shape(shape.begin(), shape.end())};
    std::fill_n(box.extent.begin(), axis, 1);
    box.extent[axis] = std::min(count / strides[axis], shape[axis] - box.origin[axis]);
    first += box.extent[axis] * strides[axis];
    count -= box.extent[axis] * strides[axis];
    boxes.push_back(std::move(box));
  }
  return boxes;
}

bool intersect(const Box& a, const Box& b, Box& common) {
  if (!overlap(a, b)) return false;
  common = a;
  for (std::size_t axis = 0; axis < a.origin.size(); ++axis) {
    common.origin[axis] = std::max(a.origin[axis], b.origin[axis]);
    common.extent[axis] =
        std::min(a.origin[axis] + a.extent[axis], b.origin[axis] + b.extent[axis]) - common.origin[axis];
  }
  return true;
}

bool any_overlap(std::vector<Box> boxes) {
  if (boxes.size() < 2) return false;
  if (boxes.front().origin.empty()) return true;
  const auto runs_into = [](const Box& a, const Box& b) { return a.origin[0] + a.extent[0] > b.origin[0]; };
  if (std::ranges::adjacent_find(boxes, runs_into) == boxes.end()) return false;
  // A sweep along one axis compares only boxes that share a stretch of it.
  const std::size_t axis = most_divided_axis(boxes);
  std::ranges::sort(boxes, [&](const Box& a, const Box& b) { return a.origin[axis] < b.origin[axis]; });
  for (auto box = boxes.begin(); box != boxes.end(); ++box) {
    throw_if_cancelled();
    const std::uint64_t end = box->origin[axis] + box->extent[axis];
    for (auto other = box + 1; other != boxes.end() && other->origin[axis] < end; ++other) {
      if (overlap(*box, *other)) return true;
    }
  }
  return false;
}

}  // namespace lens::core
