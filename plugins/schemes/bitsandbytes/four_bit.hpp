// NF4 and FP4: the flattened weight, high nibble first, in blocks that run across rows.
#pragma once

#include "lib/integer_codes/layout.hpp"

namespace lens::bitsandbytes {

// With double quantization the blocks' scales are bytes, which have a table and scales of their own.
struct Nested {
  integer::Part absmax;
  integer::Part table;
  std::uint64_t block_size;
  float offset;
};

// A decoder, once its fields have been checked against the shapes of the parts. The codes are part 0.
struct FourBit {
  std::size_t element_bytes;  // of the dtype that the codes are labelled with
  std::uint64_t block_size;
  integer::Part absmax;
  integer::Part table;
  std::optional<Nested> nested = {};

  void operator()(const Parts& parts, std::uint64_t first_element, std::span<float> out) const;
};

}  // namespace lens::bitsandbytes
