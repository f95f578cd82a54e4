#pragma once

#include <set>
#include <tuple>
#include <unordered_map>

#include "design.hpp"

namespace lens::slices {

// What the other layers have in the same role.
class Roles {
 public:
  Roles(const Checkpoint& checkpoint, const std::vector<Judged>& all) {
    for (const Tensor& tensor : checkpoint.tensors()) {
      const bool is_live = tensor.has_tag(tag::packed) || checkpoint.metric(tensor, "slice_mean_abs").value_or(0) > 0;
      if (is_live && !tensor.is_alias()) ++sizes_[tensor.role()];
    }
    for (const Judged& one : all) ++equals_[{one.tensor.role(), one.band.place()}];
    for (const Judged& one : all) {
      const bool is_odd = one.band.fault == Fault::odd;
      if (!is_odd && (one.is_paired || is_in_every_layer(one) || one.band.is_short())) continue;
      Unexplained& unexplained = unexplained_[key_of(one)];
      double& oddness = unexplained.oddness_by_tensor[one.tensor.index()];
      oddness = std::max(oddness, one.band.oddness());
      unexplained.begins.insert(one.band.begin);
    }
  }

  [[nodiscard]] std::size_t size_of(const Judged& one) const {
    const auto found = sizes_.find(one.tensor.role());
    return found == sizes_.end() || one.tensor.role().empty() ? 1 : found->second;
  }

  [[nodiscard]] bool is_in_every_layer(const Judged& one) const {
    const std::size_t count = equals_.at({one.tensor.role(), one.band.place()});
    return size_of(one) > 1 && count > 1 && 4 * count >= 3 * size_of(one);
  }

  // Each layer was pruned in places of its own, or has heads of its own scales.
  [[nodiscard]] bool is_usual(const Judged& one) const {
    const auto found = unexplained_.find(key_of(one));
    if (found == unexplained_.end() || size_of(one) == 1) return false;
    const auto& [oddness_by_tensor, begins] = found->second;
    if (one.band.fault != Fault::odd)
      return begins.size() > 1 && oddness_by_tensor.size() > 2 && 2 * oddness_by_tensor.size() >= size_of(one);
    std::size_t alike = 0;
    for (const auto& [tensor, oddness] : oddness_by_tensor) {
      alike += tensor != one.tensor.index() && 3 * oddness >= one.band.oddness();
      if (alike > 0 && 4 * alike >= size_of(one) - 1) return true;
    }
    return false;
  }

 private:
  struct Unexplained {
    std::map<std::size_t, double> oddness_by_tensor;
    std::set<std::uint64_t> begins;
  };
  using Key = std::tuple<std::string_view, Fault, Along, bool>;

  static Key key_of(const Judged& one) {
    return {one.tensor.role(), one.band.fault, one.band.axis.along, one.band.factor < 1};
  }

  std::unordered_map<std::string_view, std::size_t> sizes_;
  std::map<std::pair<std::string_view, Band::Place>, std::size_t> equals_;
  std::map<Key, Unexplained> unexplained_;
};

}  // namespace lens::slices
