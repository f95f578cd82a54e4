// NF4 and FP4: the flattened weight, high nibble first, in blocks that run across rows.
#pragma once

#include "layout.hpp"

namespace lens::integer {

// With double quantization the blocks' scales are bytes, which have a table and scales of their own.
struct Nested {
  Part absmax;
  Part table;
  std::uint64_t block_size;
  float offset;
};

// In torchao they are I8 instead, divided by a factor for each block of them, around one mean.
struct Centered {
  Part factors;
  Part mean;
  std::uint64_t block_size;
};

// A decoder, once its fields have been checked against the shapes of the parts. The codes are part 0.
struct FourBit {
  std::size_t element_bytes;  // of the dtype that the codes are labelled with
  std::uint64_t block_size;
  Part absmax;
  Part table;
  std::optional<Nested> nested = {};
  std::optional<Centered> centered = {};

  void operator()(const Parts& parts, std::uint64_t first_element, std::span<float> out) const;
};

}  // namespace lens::integer
