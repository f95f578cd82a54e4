#include "lib/torch/buffers.hpp"

#include <algorithm>
#include <array>

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

// A dtype, a class such as np.float32, or a text such as "float32" or "<f4". NumPy's default is float64.
std::optional<numpy::Dtype> given_dtype(const Node& node) {
  if (node.is(Kind::object)) return numpy::find_dtype(node);
  std::string_view name = node.is(Kind::global) ? node.name() : node.text();
  if (node.is(Kind::none) || name == "float" || name == "d") name = "f8";
  if (name == "f") name = "f4";
  if (const ElementType* type = type_named(name); type != nullptr && type->label.empty()) return {{type->dtype, false}};
  const bool is_big_endian = name.starts_with('>');
  name.remove_prefix(std::min(name.find_first_not_of("<>=|"), name.size()));
  const auto dtype = numpy::dtype_of_code(name);
  return dtype ? std::optional(numpy::Dtype{*dtype, is_big_endian}) : std::nullopt;
}

// Python's `enum machine_format_code`: after the first two, each type in little and then big byte order.
std::optional<numpy::Dtype> machine_format(std::int64_t code) {
  constexpr auto wide =
      std::to_array<lens_dtype>({LENS_U16, LENS_I16, LENS_U32, LENS_I32, LENS_U64, LENS_I64, LENS_F32, LENS_F64});
  if (code == 0 || code == 1) return {{code == 0 ? LENS_U8 : LENS_I8, false}};
  if (code < 0 || code >= 2 + 2 * std::ssize(wide)) return std::nullopt;
  return {{wide.at(static_cast<std::size_t>(code / 2 - 1)), code % 2 != 0}};
}

bool is_size(const Node& node) { return node.integer().value_or(-1) >= 0; }

std::optional<Buffer> typed_buffer(const Node& data, const std::optional<numpy::Dtype>& type,
                                   const Node& offset = Node::none()) {
  const auto bytes = pickle::Bytes::of(data);
  if (!bytes || !type || !(offset.is(Kind::none) || is_size(offset))) return std::nullopt;
  return Buffer{*bytes, *type, static_cast<std::uint64_t>(offset.integer().value_or(0))};
}

}  // namespace

std::optional<Buffer> Buffer::of(const Node& node) {
  const std::string_view path = node.callable().path();
  const Node& arguments = node.arguments();
  if (path == "array._array_reconstructor") {
    return typed_buffer(arguments[3], machine_format(arguments[2].integer().value_or(-1)));
  }
  if (path == "array.array" && (arguments[0].text() == "f" || arguments[0].text() == "d")) {
    return typed_buffer(arguments[1], given_dtype(arguments[0]));
  }
  if (!path.starts_with("numpy.")) return std::nullopt;
  const std::string_view name = node.callable().name();
  if (name == "frombuffer" || (name == "fromstring" && arguments.items().size() <= 3)) {
    auto buffer = typed_buffer(arguments[0], given_dtype(arguments[1]), arguments[3]);
    if (buffer && is_size(arguments[2])) buffer->shape = Shape{read_size(arguments[2])};
    return buffer;
  }
  // np.ndarray(shape, dtype, buffer, offset), without strides or an order.
  const Node::Items sizes = arguments[0].items();
  if (name != "ndarray" || arguments.items().size() > 4 || !arguments[0].is(Kind::tuple) ||
      sizes.size() > LENS_MAX_RANK || !std::ranges::all_of(sizes, [](const Node* size) { return is_size(*size); })) {
    return std::nullopt;
  }
  auto buffer = typed_buffer(arguments[2], given_dtype(arguments[1]), arguments[3]);
  if (buffer) buffer->shape = read_shape(arguments[0]);
  return buffer;
}

}  // namespace torch
