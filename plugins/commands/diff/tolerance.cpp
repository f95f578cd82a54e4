#include "tolerance.hpp"

namespace lens::diff {
namespace {

// F16's smallest step is about 6e-8, which explains nothing in a tensor that is hardly larger than that, unless the
// tensor really is an F16 cast.
bool is_explained_by_rounding(const pair_stats::Result& result, bool may_underflow) {
  const pair_stats::Sums& sums = result.sums;
  const bool is_tiny = sums.base_squares < 0x1p-44 * static_cast<pair_stats::Wide>(sums.count);
  return result.is_within_half_step &&
         (!is_tiny || sums.rel_l2().value_or(1) <= 0x1p-7 || (result.is_cast && may_underflow));
}

}  // namespace

void Tolerance::apply(const ToleranceChange& change) {
  if (change.limit || change.atol > atol) limit = change.limit;
  atol = change.atol.value_or(atol);
  rtol = change.rtol.value_or(rtol);
}

bool Tolerance::is_tightened_by(const ToleranceChange& change) const {
  const bool tightens_limit = change.limit && (!limit || change.limit->rel_l2 < limit->rel_l2 ||
                                               (limit->allows_rounding && !change.limit->allows_rounding));
  return change.atol.value_or(atol) < atol || change.rtol.value_or(rtol) < rtol || tightens_limit;
}

pair_stats::Request Tolerance::request() const {
  return {.atol = atol, .rtol = rtol, .wants_rounding = limit && limit->allows_rounding};
}

bool Tolerance::accepts(const pair_stats::Result& result, bool may_underflow) const {
  if (result.mismatch_count > 0) return false;
  if (!limit) return true;
  const pair_stats::Sums& sums = result.sums;
  const pair_stats::Wide allowed = limit->rel_l2 * std::sqrt(sums.base_squares) + rtol * std::sqrt(sums.other_squares);
  return std::sqrt(sums.difference_squares) <= allowed || is_explained_by_rounding(result, may_underflow);
}

}  // namespace lens::diff
