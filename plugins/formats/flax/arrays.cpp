#include "formats/flax/arrays.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace flax {
namespace {

using msgpack::Type;

// As in NumPy.
constexpr std::uint64_t max_axes = 64;
constexpr std::uint64_t max_dtype_name_bytes = 64;

std::uint64_t expect(msgpack::Reader& reader, Type type, std::uint64_t most = lens::unknown) {
  const msgpack::Value value = reader.next();
  if (value.type != type || value.number > most) throw lens::damaged("an array is not a shape, a dtype and its bytes");
  return value.number;
}

std::uint64_t element_count(std::span<const std::uint64_t> shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count = lens::checked_multiply(count, size);
  return count;
}

// A run of elements is a few boxes: each time, the largest that begins where the last one ended.
void add_run(lens::TensorSpec& spec, lens::StorageId storage, std::uint64_t first, std::uint64_t count,
             std::uint64_t element_bytes) {
  const lens::Shape& shape = spec.shape;
  for (std::uint64_t done = 0; done < count;) {
    lens::Piece piece{storage, {done * element_bytes}, lens::Shape(shape.size()), lens::Shape(shape.size(), 1)};
    std::uint64_t rest = first + done;
    std::uint64_t taken = 1;
    bool can_grow = true;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      piece.origin[axis] = rest % shape[axis];
      if (can_grow) piece.extent[axis] = std::min(shape[axis] - piece.origin[axis], (count - done) / taken);
      can_grow = can_grow && piece.extent[axis] == shape[axis];
      taken *= piece.extent[axis];
    }
    spec.pieces.push_back(std::move(piece));
    done += taken;
  }
}

}  // namespace

bool is_array(const msgpack::Value& value) {
  return value.type == Type::extension &&
         (value.extension == msgpack::array_extension || value.extension == msgpack::scalar_extension);
}

Array read_array(msgpack::Reader& reader, const msgpack::Value& value) {
  const std::uint64_t end = reader.position() + value.number;
  if (expect(reader, Type::list) != 3) throw lens::damaged("an array is not a shape, a dtype and its bytes");
  lens::Shape shape(expect(reader, Type::list, max_axes));
  for (std::uint64_t& size : shape) size = expect(reader, Type::integer);
  jax_types::ElementType type = jax_types::element_type(reader.take(expect(reader, Type::text, max_dtype_name_bytes)));
  const std::uint64_t length = expect(reader, Type::bytes);
  if (reader.position() + length != end) throw lens::damaged("an array's bytes do not end where the array does");
  const std::uint64_t needed = lens::checked_multiply(element_count(shape), type.stored_bytes);
  if (type.dtype != 0 && needed != length)
    throw lens::damaged(fmt::format("an array has {} bytes, but its shape needs {}", length, needed));
  return {std::move(shape), std::move(type), reader.position(), length};
}

lens::TensorSpec tensor_of(const lens::Shape& shape, std::span<const Array> chunks, const lens::Source& file,
                           lens::Catalog& catalog) {
  const jax_types::ElementType& type = chunks.front().type;
  lens::TensorSpec spec{.name = "", .dtype = type.dtype, .shape = shape, .dtype_name = type.name};
  if (type.dtype == 0) {
    spec.state = LENS_TENSOR_UNDECODABLE;
    spec.note = fmt::format("its NumPy dtype '{}' is not supported", type.name);
    return spec;
  }
  spec.encoding = type.encoding;
  const std::uint64_t total = element_count(shape);
  std::uint64_t first = 0;
  for (const Array& chunk : chunks) {
    const std::uint64_t count = element_count(chunk.shape);
    if (chunk.type.name != type.name) throw lens::damaged("an array's chunks differ in their dtype");
    if (count > total - first) throw lens::damaged("an array's chunks hold more than its shape");
    add_run(spec, catalog.add(lens::Storage{file, chunk.offset_bytes, chunk.length_bytes}), first, count,
            type.stored_bytes);
    first += count;
  }
  if (first < total) throw lens::damaged("an array's chunks hold less than its shape");
  return spec;
}

}  // namespace flax
