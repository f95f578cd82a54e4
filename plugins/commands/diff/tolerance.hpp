// How far two tensors may be apart, and still be `close`.
#pragma once

#include "lib/pair_stats/pair_stats.hpp"

namespace lens::diff {

// A limit on a tensor as a whole. Without it, `atol` would accept any values that are smaller than itself.
struct RelativeLimit {
  double rel_l2 = 1e-4;
  bool allows_rounding = false;  // to half precision, even beyond `rel_l2`
};

// `max_rel_l2: rounding`. The figure is for arithmetic in F32, as when a factor is folded into a weight.
inline constexpr RelativeLimit rounding_limit{1e-3, true};

// What one place in a config or on the command line says.
struct ToleranceChange {
  std::optional<double> atol;
  std::optional<double> rtol;
  std::optional<RelativeLimit> limit;
};

struct Tolerance {
  double atol = 1e-8;
  double rtol = 1e-5;
  std::optional<RelativeLimit> limit = RelativeLimit{};

  // Whoever raises `atol` means to accept more, so that lifts the limit unless a new one comes with it.
  void apply(const ToleranceChange& change);
  [[nodiscard]] bool is_tightened_by(const ToleranceChange& change) const;

  [[nodiscard]] pair_stats::Request request() const;
  // `result` answers `request()`.
  [[nodiscard]] bool accepts(const pair_stats::Result& result, bool may_underflow) const;
};

}  // namespace lens::diff
