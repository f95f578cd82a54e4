#include "transform.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <lens/sdk/export.hpp>
#include <utility>

#include "layouts.hpp"

namespace lens::diff {
namespace {

constexpr std::array<std::string_view, 4> operation_names{"transpose", "reshape", "split", "unstack"};
constexpr std::string_view position_mark = "{i}";
constexpr std::uint64_t max_views = 1'000'000;

const ConfigNode& with_known_keys(const ConfigNode& node) {
  node.allow_keys("side from to transpose reshape split unstack sizes");
  return node;
}

std::vector<std::int64_t> read_integers(const ConfigNode& list) {
  std::vector<std::int64_t> integers;
  for (const ConfigNode& item : list.items()) {
    const double number = item.number();
    if (number != std::trunc(number) || std::abs(number) > 0x1p53) throw item.error("expected a whole number");
    integers.push_back(static_cast<std::int64_t>(number));
  }
  return integers;
}

View slice(View view, std::size_t axis, std::uint64_t begin, std::uint64_t length) {
  view.offset_elements += begin * view.stride_elements[axis];
  view.shape[axis] = length;
  return view;
}

}  // namespace

Transform::Transform(const ConfigNode& node) : node_(with_known_keys(node)), from_(node.require("from")) {
  if (const auto side = node.find("side")) {
    is_for_base_ = side->text() == "base";
    if (!is_for_base_ && side->text() != "other") throw side->error("`side` is either base or other");
  }
  read_operation();
  read_names();
  if (const auto sizes = node.find("sizes")) {
    sizes_ = read_integers(*sizes);
    if (operation_ != Operation::split || sizes_.size() != names_.size() || std::ranges::min(sizes_) < 1) {
      throw sizes->error("`sizes` goes with `split`, and has one positive length for each name in `to`");
    }
  }
}

void Transform::read_operation() {
  const auto is_given = [&](std::string_view name) { return node_.find(name).has_value(); };
  if (std::ranges::count_if(operation_names, is_given) != 1) {
    throw node_.error(
        "a transform has exactly one of transpose, reshape, split and unstack. List several to chain them");
  }
  const auto* const name = std::ranges::find_if(operation_names, is_given);
  operation_ = static_cast<Operation>(name - operation_names.begin());
  const ConfigNode value = node_.require(*name);
  numbers_ = read_integers(value);
  if (operation_ == Operation::reshape) {
    const auto is_length = [](std::int64_t length) { return length >= 1 || length == -1; };
    if (!std::ranges::all_of(numbers_, is_length) || std::ranges::count(numbers_, -1) > 1) {
      throw value.error("a shape has positive lengths, and at most one -1 for whatever is left");
    }
  } else if (operation_ != Operation::transpose && numbers_.size() != 1) {
    throw value.error(fmt::format("`{}` takes one axis", *name));
  }
}

void Transform::read_names() {
  const bool makes_parts = operation_ == Operation::split || operation_ == Operation::unstack;
  if (!makes_parts && !node_.find("to")) return;
  const ConfigNode to = node_.require("to");
  for (const ConfigNode& item : to.items()) names_.push_back(from_.read_replacement(item));
  if (operation_ == Operation::split) {
    if (names_.size() < 2) throw to.error("`split` needs a name for each of two or more parts");
  } else if (names_.size() != 1) {
    throw to.error("only `split` takes a list of names");
  } else if (makes_parts && names_[0].find(position_mark) == std::string::npos) {
    throw to.error("`unstack` needs {i} in the name, for the position in the stack");
  }
}

void Transform::apply(Side& base, Side& other) const {
  Side& side = is_for_base_ ? base : other;
  std::vector<alignment::Item> items;
  bool is_used = false;
  for (const alignment::Item& item : side.items) {
    const Member tensor = side.input.member(item.index);
    const bool is_matched = from_.matches(item.name);
    is_used |= is_matched;
    if (!is_matched || tensor.is_lost()) {
      items.push_back(item);
      continue;
    }
    const auto views = views_of(item.name, whole(item.index, {tensor.shape().begin(), tensor.shape().end()}));
    if (side.view_sources.size() + views.size() > max_views) {
      throw node_.error(fmt::format("the transforms make more than {} tensors. Check their axes", max_views));
    }
    for (std::size_t i = 0; i < views.size(); ++i) {
      alignment::Item& part = items.emplace_back(item);
      part.key = part.name = name_of_part(item.name, i);
      part.index = side.input.add(views[i]);
      // A part does not stand for the whole, so it cannot excuse a tensor that is tied to that.
      part.alias_of = views.size() > 1 ? unknown : std::min(item.alias_of, item.index);
      side.view_sources.push_back(side.stored(item.index));
    }
  }
  if (!is_used) note(node_.error("this transform matches no tensor of " + side.input.name()).what());
  side.items = std::move(items);
}

std::vector<View> Transform::views_of(const std::string& name, const View& tensor) const {
  switch (operation_) {
    case Operation::transpose: return {transposed(name, tensor)};
    case Operation::reshape: return {reshaped(name, tensor)};
    case Operation::split: return split(name, tensor);
    case Operation::unstack: break;
  }
  return unstacked(name, tensor);
}

View Transform::transposed(const std::string& name, const View& tensor) const {
  Shape axes;
  for (const std::int64_t axis : numbers_) axes.push_back(axis_of(axis, name, tensor));
  if (axes.size() != tensor.shape.size() || std::set(axes.begin(), axes.end()).size() != axes.size()) {
    throw misfit(name, tensor, "`transpose` must list each of its axes once");
  }
  return permuted(tensor, axes);
}

View Transform::reshaped(const std::string& name, const View& tensor) const {
  std::uint64_t left = element_count(tensor.shape);
  Shape shape(numbers_.begin(), numbers_.end());
  const auto open = shape.begin() + (std::ranges::find(numbers_, -1) - numbers_.begin());
  bool divides = true;
  for (auto length = shape.begin(); length != shape.end(); ++length) {
    if (length == open) continue;
    divides &= left % *length == 0;
    left /= *length;
  }
  if (open != shape.end()) *open = std::exchange(left, 1);
  if (!divides || left != 1) throw misfit(name, tensor, "`reshape` must keep the number of its elements");
  return whole(tensor.parent, shape);
}

std::vector<View> Transform::split(const std::string& name, const View& tensor) const {
  const std::size_t axis = axis_of(numbers_[0], name, tensor);
  const std::uint64_t length = tensor.shape[axis];
  std::vector<View> parts;
  std::uint64_t begin = 0;
  for (std::size_t i = 0; i < names_.size() && begin <= length; ++i) {
    const std::uint64_t size = sizes_.empty() ? length / names_.size() : static_cast<std::uint64_t>(sizes_[i]);
    parts.push_back(slice(tensor, axis, begin, size));
    begin += size;
  }
  if (begin != length) {
    throw misfit(name, tensor,
                 fmt::format("the parts must cover all {} of axis {}. Set `sizes` that add up to it", length, axis));
  }
  return parts;
}

std::vector<View> Transform::unstacked(const std::string& name, const View& tensor) const {
  const std::size_t axis = axis_of(numbers_[0], name, tensor);
  if (tensor.shape[axis] == 0 || tensor.shape[axis] > max_views) {
    throw misfit(name, tensor, fmt::format("`unstack` takes an axis of length 1 to {}", max_views));
  }
  std::vector<View> parts;
  for (std::uint64_t i = 0; i < tensor.shape[axis]; ++i) {
    View& part = parts.emplace_back(slice(tensor, axis, i, 1));
    for (Shape* list : {&part.shape, &part.stride_elements})
      list->erase(list->begin() + static_cast<std::ptrdiff_t>(axis));
  }
  return parts;
}

std::string Transform::name_of_part(const std::string& name, std::size_t part) const {
  if (names_.empty()) return name;
  if (operation_ != Operation::unstack) return from_.replace(name, names_[part]);
  std::string replacement = names_[0];
  for (auto at = replacement.find(position_mark); at != std::string::npos; at = replacement.find(position_mark)) {
    replacement.replace(at, position_mark.size(), std::to_string(part));
  }
  return from_.replace(name, replacement);
}

std::size_t Transform::axis_of(std::int64_t axis, const std::string& name, const View& tensor) const {
  const auto rank = static_cast<std::int64_t>(tensor.shape.size());
  if (axis < -rank || axis >= rank) throw misfit(name, tensor, fmt::format("it has no axis {}", axis));
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

Error Transform::misfit(const std::string& name, const View& tensor, const std::string& reason) const {
  return node_.error(
      fmt::format("this transform does not fit '{}' of shape {}: {}", name, text_of(tensor.shape), reason));
}

}  // namespace lens::diff
