#pragma once

#include <tuple>

#include "design.hpp"

namespace lens::slices {

// Whether two bands cover much the same part of their axes.
inline bool cover_the_same(const Band& a, const Band& b) {
  const auto at = [](std::uint64_t line, const Band& band) {
    return static_cast<double>(line) / static_cast<double>(band.axis.length);
  };
  const double both = std::min(at(a.end, a), at(b.end, b)) - std::max(at(a.begin, a), at(b.begin, b));
  const double either = std::max(at(a.end, a), at(b.end, b)) - std::min(at(a.begin, a), at(b.begin, b));
  return both >= (a.fault == Fault::odd ? 0.5 : 0.9) * either;
}

// Whether its inner channels lead only to matrices of the same layer and component.
inline bool is_in_closed_module(const Tensor& tensor) {
  const std::string_view part = tensor.component();
  return part == component::attention || part == component::mlp || part == component::expert;
}

// A channel is a row of one matrix and a column of the next. So pruning or padding it shows in both.
class Partners {
 public:
  explicit Partners(const std::vector<Judged>& all) {
    // Two tensors stand for all that have one band. No design has as many kinds as the limit, which bounds the search.
    constexpr std::size_t most_kinds = 1024;
    std::map<std::tuple<Group, Band::Place, bool, bool>, int> counts;
    for (const Judged& one : all) {
      for (const Group& group : {group_of(one), open_group_of(one)}) {
        std::vector<const Judged*>& kinds = groups_[group];
        if (kinds.size() == most_kinds || (!kinds.empty() && kinds.back() == &one)) continue;
        if (++counts[{group, one.band.place(), one.band.factor < 1, is_along_tokens(one)}] <= 2) kinds.push_back(&one);
      }
    }
  }

  [[nodiscard]] bool has_one_for(const Judged& one, const std::vector<Band>& of_its_tensor) const {
    return std::ranges::any_of(groups_.at(group_of(one)), [&](const Judged* other) {
      if (other->band.fault != one.band.fault || !are_facing(one, *other)) return false;
      // Grouped heads keep the share of the axis.
      if (cover_the_same(one.band, other->band)) return true;
      // A fused matrix has the band once for each of its parts, and those of two parts may touch.
      const auto holds = [](const Band& outer, const Band& inner) {
        return outer.axis.length > inner.axis.length && outer.begin <= inner.begin && inner.end <= outer.end;
      };
      return holds(other->band, one.band) ||
             std::ranges::any_of(of_its_tensor, [&](const Band& own) { return holds(own, other->band); });
    });
  }

  // Whether another matrix of its module has the very same band, as keys and values do.
  [[nodiscard]] bool has_twin(const Judged& one) const {
    return std::ranges::any_of(groups_.at(group_of(one)), [&](const Judged* other) {
      return other->tensor.index() != one.tensor.index() && other->band.place() == one.band.place();
    });
  }

 private:
  // The attention or the MLP of one layer. Other matrices may feed any that has an axis of their length.
  using Group = std::pair<std::uint64_t, std::string_view>;

  static Group open_group_of(const Judged& one) { return {one.band.axis.length, ""}; }

  static Group group_of(const Judged& one) {
    return is_in_closed_module(one.tensor) ? Group(one.tensor.layer(), one.tensor.component()) : open_group_of(one);
  }

  static bool are_facing(const Judged& one, const Judged& other) {
    const Along own = one.band.axis.along;
    const Along others = other.band.axis.along;
    if (one.tensor.index() == other.tensor.index()) return own != others && one.band.fault == Fault::dead;
    if (is_along_tokens(one) || is_along_tokens(other))
      return is_along_tokens(one) && is_along_tokens(other) && one.band.is_last();
    if (own == Along::experts || others == Along::experts) return false;
    // Weight decay shrinks an unused head in all of its matrices.
    return own != others || (one.band.factor < 1 && other.band.factor < 1);
  }

  std::map<Group, std::vector<const Judged*>> groups_;
};

}  // namespace lens::slices
