#pragma once

#include <array>
#include <set>
#include <tuple>

#include "design.hpp"

namespace lens::slices {

// A rank that was lost leaves the same band in every layer of its stage, and under tensor parallelism the matching
// lines too. But no design takes the same share of the heads and of the channels, other than by padding all widths.
class LostRanks {
 public:
  LostRanks(const Checkpoint& checkpoint, const std::vector<Judged>& all) {
    const auto counts = [&](const Tensor& tensor) {
      return is_free_weight(tensor) && !is_token_table(tensor) && !tensor.is_alias() &&
             checkpoint.metric(tensor, "slice_mean_abs").value_or(0) > 0;
    };
    for (const Tensor& tensor : checkpoint.tensors()) {
      for (const Scope& scope : scopes_of(tensor)) matrices_[scope] += counts(tensor);
    }
    for (const Judged& one : all) {
      if (!one.share || one.band.is_short()) continue;
      for (const Scope& scope : scopes_of(one.tensor)) {
        Spread& spread = spreads_[key_of(one, *one.share, scope)];
        spread.has_tokens |= is_along_tokens(one);
        if (!counts(one.tensor) || !spread.matrices.insert(one.tensor.index()).second) continue;
        spread.lengths.insert(one.band.axis.length);
        spread.components.insert(one.tensor.component());
        spread.paired += one.is_paired;
      }
    }
  }

  // A layer, or with nothing the whole model.
  using Scope = std::optional<std::uint64_t>;

  [[nodiscard]] bool includes(const Judged& one, const Scope& scope) const {
    if (!one.share) return false;
    const auto found = spreads_.find(key_of(one, *one.share, scope));
    if (found == spreads_.end()) return false;
    const Spread& spread = found->second;
    if (spread.matrices.size() < 4 || 10 * spread.matrices.size() <= 7 * matrices_.at(scope)) return false;
    const bool is_last = one.share->first + one.share->count == one.share->ranks;
    return 2 * spread.paired <= spread.matrices.size() ||
           (spread.lengths.size() > 1 && spread.components.size() > 1 && (!is_last || spread.has_tokens));
  }

 private:
  struct Spread {
    std::set<std::size_t> matrices;
    std::set<std::uint64_t> lengths;
    std::set<std::string_view> components;
    std::size_t paired = 0;
    bool has_tokens = false;
  };
  using Key = std::tuple<Scope, Fault, Share, bool>;

  static std::array<Scope, 2> scopes_of(const Tensor& tensor) { return {Scope(), Scope(tensor.layer())}; }
  static Key key_of(const Judged& one, const Share& share, const Scope& scope) {
    return {scope, one.band.fault, share, one.band.factor < 1};
  }

  std::map<Scope, std::size_t> matrices_;
  std::map<Key, Spread> spreads_;
};

}  // namespace lens::slices
