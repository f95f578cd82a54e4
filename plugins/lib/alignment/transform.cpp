#include "transform.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <lens/sdk/export.hpp>
#include <lens/text.hpp>
#include <set>
#include <utility>

#include "lib/numbering/numbering.hpp"

namespace lens::alignment {
namespace {

constexpr std::array<std::string_view, 5> operation_names{"transpose", "reshape", "split", "unstack", "rotary"};
constexpr std::string_view position_mark = "{i}";
constexpr std::uint64_t max_views = 1'000'000;

const ConfigNode& with_known_keys(const ConfigNode& node) {
  node.allow_keys("side if from to transpose reshape split unstack sizes rotary heads");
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

Transform::Transform(const ConfigNode& node) : node_(with_known_keys(node)), from_(node.require("from")), scope_(node) {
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
        "a transform has exactly one of transpose, reshape, split, unstack and rotary. List several to chain them");
  }
  const auto* const name = std::ranges::find_if(operation_names, is_given);
  operation_ = static_cast<Operation>(name - operation_names.begin());
  if (operation_ == Operation::rotary) return read_rotary();
  if (const auto heads = node_.find("heads")) throw heads->error("`heads` goes with `rotary`");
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

void Transform::read_rotary() {
  const ConfigNode order = node_.require("rotary");
  makes_halves_ = order.text() == "halves";
  if (!makes_halves_ && order.text() != "pairs") throw order.error("`rotary` is the order to make: halves or pairs");
  for (const ConfigNode& item : node_.require("heads").items()) heads_.push_back(item.text());
  if (heads_.empty()) throw node_.error("`heads` needs a number, or a key of the metadata");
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

void Transform::apply(MappedSide& base, MappedSide& other) const {
  bool is_used = false;
  std::string names;
  for (MappedSide* side : scope_.pick(base, other)) {
    is_used |= apply_to(*side);
    (names += names.empty() ? "" : " or ") += side->input.name();
  }
  // A step with a condition is written for many models, and need not fit each.
  if (!is_used && !scope_.is_conditional()) note(node_.error("this transform matches no tensor of " + names).what());
}

bool Transform::apply_to(MappedSide& side) const {
  std::vector<Item> items;
  bool is_used = false;
  for (const Item& item : side.items) {
    const Member tensor = side.input.member(item.index);
    const bool is_matched = from_.matches(item.name);
    is_used |= is_matched;
    if (!is_matched || tensor.is_lost()) {
      items.push_back(item);
      continue;
    }
    const auto views = views_of(side, item.name, whole(item.index, shape_of(tensor)));
    if (side.view_sources.size() + views.size() > max_views) {
      throw node_.error(fmt::format("the transforms make more than {} tensors. Check their axes", max_views));
    }
    for (std::size_t i = 0; i < views.size(); ++i) {
      Item& part = items.emplace_back(item);
      part.key = part.name = name_of_part(item.name, i);
      part.index = side.add(views[i]);
      // A part does not stand for the whole, so it cannot excuse a tensor that is tied to that.
      part.alias_of = views.size() > 1 ? unknown : std::min(item.alias_of, item.index);
    }
  }
  side.items = std::move(items);
  return is_used;
}

std::vector<View> Transform::views_of(MappedSide& side, const std::string& name, const View& tensor) const {
  switch (operation_) {
    case Operation::transpose: return {transposed(name, tensor)};
    case Operation::reshape: return {reshaped(name, tensor)};
    case Operation::split: return split(name, tensor);
    case Operation::rotary: return {reordered(side, name, tensor)};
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

// Strides can swap the two axes within a head, but it takes a second view to join them again.
View Transform::reordered(MappedSide& side, const std::string& name, const View& tensor) const {
  const std::uint64_t heads = head_count(side);
  const std::uint64_t rows = tensor.shape[axis_of(0, name, tensor)];
  if (rows == 0 || rows % heads != 0 || rows / heads % 2 != 0) {
    throw misfit(name, tensor, fmt::format("its rows do not make {} heads of an even size", heads));
  }
  const std::uint64_t half = rows / heads / 2;
  const std::uint64_t row = element_count(tensor.shape) / rows;
  const Shape by_head = makes_halves_ ? Shape{heads, half, 2, row} : Shape{heads, 2, half, row};
  return whole(side.add(permuted(whole(tensor.parent, by_head), {0, 2, 1, 3})), tensor.shape);
}

std::uint64_t Transform::head_count(const MappedSide& side) const {
  for (const std::string& source : heads_) {
    const bool is_number = source.find_first_not_of("0123456789") == std::string::npos;
    const std::optional<std::string> text = is_number ? source : side.value_of(source);
    if (!text) continue;
    if (const auto heads = numbering::number(*text); heads > 0U) return *heads;
    throw node_.error(fmt::format("`heads` is {} for {}. Give one positive number", *text, side.input.name()));
  }
  throw node_.error(fmt::format("the metadata of {} has no '{}'. Give `heads` as a number, in a config of your own",
                                side.input.name(), heads_.back()));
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
      fmt::format("this transform does not fit '{}' of shape {}: {}", name, bracketed(tensor.shape), reason));
}

}  // namespace lens::alignment
