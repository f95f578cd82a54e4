#include "pairing.hpp"

#include <fmt/core.h>

#include "analyzer.hpp"

namespace lens::logits {
namespace {

constexpr std::size_t max_names_in_message = 20;

using Members = std::vector<Member>;

template <class Predicate>
Members those(Members members, Predicate is_kept) {
  std::erase_if(members, [&](const Member& member) { return !is_kept(member); });
  return members;
}

Members called(const Members& members, std::string_view name) {
  return those(members, [&](const Member& member) { return member.name() == name; });
}

Members candidates(const Input& input) {
  Members members = those(input.weights(), [](const Member& m) { return m.is_selected(); });
  if (members.empty() && input.tensor_count() > 0) {
    throw unsupported(fmt::format("{}: --include and --exclude leave no tensor to compare.", input.name()));
  }
  if (std::ranges::all_of(members, &Member::is_side)) return members;
  return those(members, [](const Member& m) { return !m.is_side(); });
}

Error cannot_choose(const Input& input, const Members& members, std::optional<std::string_view> name) {
  std::vector<std::string> described;
  for (const Member& member : members)
    described.push_back(fmt::format("{} {}", member.name(), bracketed(member.shape())));
  const std::string list = joined_up_to(described, max_names_in_message);
  if (name) return unsupported(fmt::format("{} has no tensor called '{}'. It has: {}.", input.name(), *name, list));
  return unsupported(
      fmt::format("{} has {} tensors: {}. Name the logits with --tensor. To compare weights, use `lens diff`.",
                  input.name(), members.size(), list));
}

std::optional<Member> choose(const Input& input, const Members& members, std::optional<std::string_view> name) {
  if (members.empty()) return std::nullopt;
  Members found = called(members, name.value_or("logits"));
  if (found.empty() && !name) {
    found =
        members.size() == 1 ? members : those(members, [](const Member& m) { return m.name().ends_with(".logits"); });
  }
  if (found.size() != 1) throw cannot_choose(input, members, name);
  return found.front();
}

struct Names {
  std::optional<std::string_view> reference;
  std::optional<std::string_view> other;
};

// "A,B" is a name for each file. One name that a file has is not asked of a file with a single tensor.
Names assign(std::optional<std::string_view> names, const Members& reference, const Members& other) {
  if (!names) return {};
  if (called(reference, *names).empty() && called(other, *names).empty()) {
    const std::size_t comma = names->find(',');
    if (comma == std::string_view::npos) return {names, names};
    return {names->substr(0, comma), names->substr(comma + 1)};
  }
  return {reference.size() > 1 ? names : std::nullopt, other.size() > 1 ? names : std::nullopt};
}

void select_only(const Input& input, const std::optional<Member>& chosen) {
  for (std::size_t i = 0; i < input.tensor_count(); ++i) input.select(i, chosen && chosen->index() == i);
}

// The running products of the axes of positions. Merging two axes only removes one of them.
Shape boundaries(const Shape& shape) {
  Shape products{1};
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] != 1) products.push_back(products.back() * shape[axis]);
  }
  return products;
}

std::string both_shapes(const Side& reference, const Side& other) {
  return fmt::format("{} is {} and {} is {}", reference.target, bracketed(reference.shape), other.target,
                     bracketed(other.shape));
}

}  // namespace

std::optional<Pair> choose_tensors(const Input& reference, const Input& other, std::optional<std::string_view> names) {
  const Members in_reference = candidates(reference);
  const Members in_other = candidates(other);
  const Names wanted = assign(names, in_reference, in_other);
  const std::optional<Member> first = choose(reference, in_reference, wanted.reference);
  const std::optional<Member> second = choose(other, in_other, wanted.other);
  select_only(reference, first);
  select_only(other, second);
  if (!first || !second || !first->is_readable() || !second->is_readable()) return std::nullopt;
  return Pair{std::string(second->name()), first->index(), second->index()};
}

Side describe(const Input& input, std::uint64_t tensor) {
  const Member member = input.member(tensor);
  Side side{input.name(), std::string(member.name()), std::string(member.dtype_name()), alignment::shape_of(member)};
  const auto refuse = [&](std::string_view reason) {
    return unsupported(
        fmt::format("{}: '{}' is {} {}, {}", side.target, side.tensor, side.dtype, bracketed(side.shape), reason));
  };
  if (!member.is_floating()) throw refuse("but logits are real floating-point scores. Save those, not token ids.");
  if (member.rank() == 0) throw refuse("but logits need an axis for the vocabulary.");
  if (member.element_count() == 0) throw refuse("which holds no logits to compare.");
  return side;
}

bool have_same_positions(const Shape& a, const Shape& b) {
  const Shape first = boundaries(a);
  const Shape second = boundaries(b);
  return first.back() == second.back() &&
         (std::ranges::includes(first, second) || std::ranges::includes(second, first));
}

Shape common_shape(const Side& reference, const Side& other, bool trim_vocabulary) {
  if (!have_same_positions(reference.shape, other.shape)) {
    throw unsupported(
        fmt::format("the positions differ: {}. Run both models on the same tokens, and save the logits with their axes "
                    "in the same order, the vocabulary last.",
                    both_shapes(reference, other)));
  }
  Shape shape = reference.shape;
  shape.back() = std::min(reference.shape.back(), other.shape.back());
  if (reference.shape.back() != other.shape.back() && !trim_vocabulary) {
    throw unsupported(
        fmt::format("the vocabularies differ: {}. If the larger one is only padded, --trim-vocab compares the first {} "
                    "tokens.",
                    both_shapes(reference, other), shape.back()));
  }
  if (shape.back() > max_vocabulary) {
    throw unsupported(fmt::format(
        "a vocabulary of {} tokens is past the limit of {}: {}. Check that the vocabulary is the last axis.",
        shape.back(), max_vocabulary, both_shapes(reference, other)));
  }
  return shape;
}

std::uint64_t seen_as(const Input& input, std::uint64_t tensor, const Shape& shape) {
  const Member member = input.member(tensor);
  if (std::ranges::equal(member.shape(), shape)) return tensor;
  Shape untrimmed = shape;
  untrimmed.back() = member.row_length();
  return input.add({tensor, shape, alignment::whole(tensor, untrimmed).stride_elements});
}

}  // namespace lens::logits
