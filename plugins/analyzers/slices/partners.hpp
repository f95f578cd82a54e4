#pragma once

#include <set>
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

// A channel is a row of one matrix and a column of the next. So pruning or padding it shows in both.
class Partners {
 public:
  explicit Partners(const std::vector<Judged>& all) {
    std::set<std::tuple<Module, std::string_view, Band::Place>> seen;
    for (const Judged& one : all) {
      for (const Module& module : {module_of(one.tensor), Module()}) {
        if (seen.emplace(module, one.tensor.role(), one.band.place()).second) by_module_[module].push_back(&one);
      }
    }
  }

  [[nodiscard]] bool has_one_for(const Judged& one, const std::vector<Band>& of_its_tensor) const {
    const Module module = module_of(one.tensor);
    return std::ranges::any_of(by_module_.at(module), [&](const Judged* other) {
      if (other->band.fault != one.band.fault || !are_facing(one, *other)) return false;
      if (other->band.axis.length == one.band.axis.length) return cover_the_same(one.band, other->band);
      if (module == Module()) return false;
      // Grouped heads keep the share of the axis. A fused matrix has the band once for each of its parts.
      const auto is_same = [&](const Band& own) {
        return own.begin == other->band.begin && own.end == other->band.end;
      };
      return cover_the_same(one.band, other->band) ||
             (one.band.axis.length > other->band.axis.length && std::ranges::any_of(of_its_tensor, is_same)) ||
             (one.band.axis.length < other->band.axis.length && is_same(one.band));
    });
  }

 private:
  // The attention or the MLP of one layer. Other matrices may feed any.
  using Module = std::pair<std::uint64_t, std::string_view>;

  static Module module_of(const Tensor& tensor) {
    const std::string_view part = tensor.component();
    const bool is_closed = part == component::attention || part == component::mlp || part == component::expert;
    return is_closed ? Module(tensor.layer(), part) : Module();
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

  std::map<Module, std::vector<const Judged*>> by_module_;
};

}  // namespace lens::slices
