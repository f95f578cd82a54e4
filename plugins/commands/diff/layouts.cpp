#include "layouts.hpp"

#include <algorithm>
#include <numeric>

namespace lens::diff {
namespace {

Shape identity(std::size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape inverse(const Shape& axes) {
  Shape undone(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) undone[axes[i]] = i;
  return undone;
}

// In terms of a convolution's kernel in PyTorch, [out, in, height, width].
std::vector<Shape> known_orders(std::size_t rank) {
  Shape swapped = identity(rank);  // [in, out, height, width]
  std::swap(swapped[0], swapped[1]);
  Shape flax = swapped;  // [height, width, in, out]
  std::rotate(flax.begin(), flax.begin() + 2, flax.end());
  Shape depthwise = identity(rank);  // [height, width, out, in]
  std::rotate(depthwise.begin(), depthwise.begin() + 2, depthwise.end());
  Shape channels_last = identity(rank);  // [out, height, width, in]
  std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
  Shape reversed = identity(rank);
  std::ranges::reverse(reversed);
  return {last_two_swapped(rank), flax, channels_last, swapped, depthwise, reversed};
}

View without_unit_axes(const View& view) {
  View kept{view.parent, {}};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    kept.shape.push_back(view.shape[axis]);
    kept.stride_elements.push_back(view.stride_elements[axis]);
  }
  return kept;
}

}  // namespace

std::vector<Shape> transpositions(const Shape& from, const Shape& to) {
  std::vector<Shape> found;
  if (from.size() < 2 || from.size() != to.size()) return found;
  for (const Shape& order : known_orders(from.size())) {
    for (const Shape& axes : {order, inverse(order)}) {
      const bool is_new = axes != identity(axes.size()) && std::ranges::find(found, axes) == found.end();
      if (is_new && permuted(whole(unknown, from), axes).shape == to) found.push_back(axes);
    }
  }
  return found;
}

std::pair<View, View> rotary_views(std::uint64_t base, std::uint64_t other, const Shape& shape,
                                   const pair_stats::Rotary& rotary) {
  const std::uint64_t inner = rotary.is_last_axis ? 1 : alignment::element_count(shape) / shape.front();
  const std::uint64_t heads = alignment::element_count(shape) / inner / rotary.head_size;
  const std::uint64_t half = rotary.head_size / 2;
  const auto in_halves = [&](std::uint64_t tensor) {
    return without_unit_axes(whole(tensor, {heads, 2, half, inner}));
  };
  const auto in_pairs = [&](std::uint64_t tensor) {
    return without_unit_axes(permuted(whole(tensor, {heads, half, 2, inner}), {0, 2, 1, 3}));
  };
  if (rotary.to_halves) return {in_pairs(base), in_halves(other)};
  return {in_halves(base), in_pairs(other)};
}

}  // namespace lens::diff
