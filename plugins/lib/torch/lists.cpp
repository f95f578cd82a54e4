#include "lib/torch/lists.hpp"

#include <span>

#include "lib/torch/numpy.hpp"

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

bool is_sequence(const Node& node) { return node.is(Kind::list) || node.is(Kind::tuple); }

std::optional<double> any_number(const Node& node) {
  return node.is(Kind::object) ? numpy::scalar_value(node) : node.number();
}

// Stops, with false, where the shape does not fit or `use` refuses an element.
template <class Use>
bool for_each_element(const Node& node, std::span<const std::uint64_t> shape, Use& use) {
  if (shape.empty()) return use(node);
  if (is_mapping(node) && shape.size() == 1 && node.entries().size() == 2 * shape[0]) {
    for (std::size_t i = 0; i < shape[0]; ++i) {
      if (!use(*node.entries()[2 * i + 1])) return false;
    }
    return true;
  }
  if (!is_sequence(node) || node.items().size() != shape[0]) return false;
  for (const Node* item : node.items()) {
    if (!for_each_element(*item, shape.subspan(1), use)) return false;
  }
  return true;
}

template <class Value>
void append_bytes(std::string& bytes, Value value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

bool is_mapping(const Node& node) {
  return !node.entries().empty() &&
         (node.is(Kind::dict) || (node.callable().module() == "collections" && node.state().is(Kind::none)));
}

std::optional<double> float_value(const Node& node) {
  if (node.is(Kind::real)) return node.number();
  const bool is_integer = node.arguments()[0].arguments()[0].text().starts_with('i');
  return node.is(Kind::object) && !is_integer ? numpy::scalar_value(node) : std::nullopt;
}

std::optional<Shape> list_shape(const Node& node) {
  if (is_mapping(node)) {
    if (!any_number(*node.entries()[1])) return std::nullopt;
    return Shape{node.entries().size() / 2};
  }
  const Node* first = &node;
  std::size_t rank = 0;
  for (; is_sequence(*first) && rank < LENS_MAX_RANK; ++rank) first = &(*first)[0];
  if (rank == 0 || !any_number(*first)) return std::nullopt;
  Shape shape;
  for (first = &node; shape.size() < rank; first = &(*first)[0]) shape.push_back(first->items().size());
  return shape;
}

ListOf list_content(const Node& node, const Shape& shape, const std::function<void()>& before_scalar) {
  bool has_float = false;
  auto look = [&](const Node& element) {
    if (element.is(Kind::object) && before_scalar) before_scalar();
    has_float = has_float || float_value(element);
    return any_number(element).has_value();
  };
  if (!for_each_element(node, shape, look)) return ListOf::other;
  return has_float ? ListOf::floats : ListOf::integers;
}

std::string pack_list(const Node& node, const Shape& shape, ListOf content) {
  // The largest double that is an I64.
  constexpr double highest = 0x1.fffffffffffffp62;
  std::string bytes;
  bytes.reserve(element_count(shape) * sizeof(double));
  auto pack = [&](const Node& element) {
    const double value = any_number(element).value_or(0);
    if (content == ListOf::floats) {
      append_bytes(bytes, value);
    } else {
      append_bytes(bytes, element.integer().value_or(static_cast<std::int64_t>(std::min(value, highest))));
    }
    return true;
  };
  for_each_element(node, shape, pack);
  return bytes;
}

}  // namespace torch
