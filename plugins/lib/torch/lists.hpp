// Python's own containers of numbers, read as tensors.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "lib/pickle/node.hpp"
#include "lib/torch/view.hpp"

namespace torch {

// A dict, or one of its kin in `collections`, that is not empty.
bool is_mapping(const pickle::Node& node);

// A Python or NumPy float.
std::optional<double> float_value(const pickle::Node& node);

// The shape that a list, a tuple or a dict's values would have, by their first items. Lists and tuples may be nested.
// Nothing if those lead to no number.
std::optional<Shape> list_shape(const pickle::Node& node);

enum class ListOf : std::uint8_t { other, integers, floats };

// Looks at every item, of which shared rows can make very many: the caller limits `shape`.
// A NumPy scalar takes far longer to read than a number of Python's, so a caller may count them.
ListOf list_content(const pickle::Node& node, const Shape& shape, const std::function<void()>& before_scalar = nullptr);

// The values in row-major order, as F64 or I64.
std::string pack_list(const pickle::Node& node, const Shape& shape, ListOf content);

}  // namespace torch
