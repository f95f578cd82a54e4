// Flax's arrays: whole, or in flat chunks.
#pragma once

#include <span>

#include <lens/sdk/format.hpp>

#include "lib/jax_types/jax_types.hpp"
#include "lib/msgpack/reader.hpp"

namespace flax {

struct Array {
  lens::Shape shape;
  jax_types::ElementType type;
  std::uint64_t offset_bytes;
  std::uint64_t length_bytes;
};

bool is_array(const msgpack::Value& value);

// After such a value. Stops before the array's data, which may lie past the end of the file.
Array read_array(msgpack::Reader& reader, const msgpack::Value& value);

// The chunks follow each other in row-major order. There is at least one.
lens::TensorSpec tensor_of(const lens::Shape& shape, std::span<const Array> chunks, const lens::Source& file,
                           lens::Catalog& catalog);

}  // namespace flax
