#include "lib/torch/view.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

void read_math_bits(const Node& metadata, View& view) {
  const Node::Items entries = metadata.entries();
  for (std::size_t i = 0; i < entries.size(); i += 2) {
    if (entries[i]->text() == "neg") view.is_negated = entries[i + 1]->is_true();
    if (entries[i]->text() == "conj") view.is_conjugated = entries[i + 1]->is_true();
  }
}

std::optional<View> read_strided(const Call& call) {
  const std::string_view name = call.torch_name();
  if (name != "_rebuild_tensor_v2" && name != "_rebuild_tensor_v3" && name != "_rebuild_tensor" &&
      name != "_rebuild_qtensor") {
    return std::nullopt;
  }
  const Node& arguments = call.arguments;
  View view{&arguments[0], nullptr, read_size(arguments[1]), read_shape(arguments[2]), read_shape(arguments[3])};
  if (view.shape.size() != view.strides.size()) throw lens::damaged("it has not one stride for each axis");
  if (name == "_rebuild_tensor_v2") read_math_bits(arguments[6], view);
  if (name == "_rebuild_qtensor") view.quantizer = &arguments[4];
  if (name == "_rebuild_tensor_v3") {
    view.type = &read_dtype(arguments[6]);
    read_math_bits(arguments[7], view);
  }
  return view;
}

}  // namespace

Call Call::of(const Node& object) {
  const Call outer{object.callable(), object.arguments()};
  const std::string_view name = outer.torch_name();
  if (name != "_rebuild_from_type_v2" && name != "_rebuild_from_type") return outer;
  return {outer.arguments[0], outer.arguments[2]};
}

std::string_view Call::torch_name() const {
  return function.path().starts_with("torch.") ? function.name() : std::string_view();
}

bool is_storage(const Node& node) {
  return node.persistent_id()[0].text() == "storage" || node.callable().path() == "torch.storage._load_from_bytes";
}

StorageRef read_storage(const Node& node) {
  const Node& id = node.persistent_id();
  if (id[0].text() != "storage") throw lens::unsupported("its storage is of a kind that torch.save does not write");
  if (id[2].text().empty()) throw lens::damaged("its storage has no key");
  // Torch ignores the module too, which was once torch.cuda for a tensor on a GPU.
  const ElementType* type = type_of_storage(id[1].name());
  if (type == nullptr) throw lens::unsupported(fmt::format("its storage class '{}' is unknown", id[1].path()));
  return {id[2].text(), type, lens::checked_multiply(read_size(id[4]), type->bytes()),
          id[5].is(Kind::tuple) ? read_size(id[5][1]) : 0};
}

std::uint64_t View::end() const {
  if (element_count(shape) == 0) return 0;
  std::uint64_t last = offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    last = lens::checked_add(last, lens::checked_multiply(shape[axis] - 1, strides[axis]));
  }
  return lens::checked_add(last, 1);
}

bool View::is_row_major() const { return element_count(shape) == 0 || torch::is_row_major(shape, strides, 1); }

std::optional<View> read_view(const Call& call) {
  return call.torch_name().starts_with("_rebuild_parameter") ? read_strided(Call::of(call.arguments[0]))
                                                             : read_strided(call);
}

std::uint64_t read_size(const Node& node) {
  const std::int64_t value = node.integer().value_or(-1);
  if (value < 0) throw lens::damaged("a size, stride or offset is negative or not an integer");
  return static_cast<std::uint64_t>(value);
}

Shape read_shape(const Node& node) {
  const Node& sizes = node.callable().path() == "torch.Size" ? node.arguments()[0] : node;
  if (!sizes.is(Kind::tuple) && !sizes.is(Kind::list)) throw lens::damaged("a shape is not a tuple");
  if (sizes.items().size() > LENS_MAX_RANK) {
    throw lens::unsupported(fmt::format("it has {} axes, and the limit is {}", sizes.items().size(), LENS_MAX_RANK));
  }
  Shape shape;
  shape.reserve(sizes.items().size());
  for (const Node* size : sizes.items()) shape.push_back(read_size(*size));
  return shape;
}

const ElementType& read_dtype(const Node& node) {
  const ElementType* type = type_named(node.name());
  if (type == nullptr) throw lens::unsupported(fmt::format("its dtype '{}' is unknown", node.path()));
  return *type;
}

std::uint64_t element_count(const Shape& shape) {
  if (std::ranges::find(shape, 0U) != shape.end()) return 0;
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count = lens::checked_multiply(count, size);
  return count;
}

Shape dense_strides(const Shape& shape, bool is_fortran) {
  Shape strides(shape.size());
  std::uint64_t stride = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = is_fortran ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride = lens::checked_multiply(stride, shape[axis]);
  }
  return strides;
}

bool is_row_major(const Shape& shape, const Shape& strides, std::uint64_t expected) {
  for (std::size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

}  // namespace torch
