// Copies a strided box out of a source with few, large reads and bounded memory.
#pragma once

#include <functional>

#include "support/basics.hpp"
#include "support/buffer.hpp"

namespace lens::core {

// Strides count elements.
struct Axis {
  std::uint64_t size;
  std::uint64_t source_stride;
  std::uint64_t out_stride;
};

inline std::vector<Axis> axes_of(const Shape& extent, const Shape& source_strides, const Shape& out_strides) {
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < extent.size(); ++i) axes.push_back({extent[i], source_strides[i], out_strides[i]});
  return axes;
}

// Offsets count from the box's first element.
using ReadBytes = std::function<void(std::uint64_t offset, std::byte* out, std::size_t length)>;

// Reads in increasing order of offsets, unless the box overlaps itself.
void gather(std::vector<Axis> axes, std::size_t element_bytes, const ReadBytes& read, std::byte* out, Buffer& scratch);

}  // namespace lens::core
