#include "signs.hpp"

#include "constants.hpp"

namespace lens::diff {
namespace {

using pair_stats::Sums;
using pair_stats::Wide;

Wide square(Wide value) { return value * value; }

// Whether a constant that accounts for `explained` of the squared difference leaves no more than rounding would.
bool leaves_only_rounding(const Entry& entry, Wide explained) {
  const Operand& base = *entry.base;
  const Operand& other = *entry.other;
  if (traits(base.dtype).kind == Kind::complex || traits(other.dtype).kind == Kind::complex) return false;
  const Sums& sums = entry.result->sums;
  const Rounding rounding(base.dtype, other.dtype);
  const Wide noise = 2 * square(rounding.relative) * (sums.base_squares + sums.other_squares) +
                     4 * square(rounding.absolute) * static_cast<Wide>(sums.count);
  constexpr Wide slack_of_sums = 1e-3;
  const Wide left = sums.difference_squares - explained;
  return sums.count > 1 && left < explained && left <= noise + slack_of_sums * explained;
}

}  // namespace

bool looks_offset(const Entry& entry) {
  const Sums& sums = entry.result->sums;
  return sums.count > 0 && leaves_only_rounding(entry, square(sums.difference) / static_cast<Wide>(sums.count));
}

bool looks_scaled(const Entry& entry) {
  const Sums& sums = entry.result->sums;
  // Any tensor that is much smaller than the base is close to the base times zero.
  constexpr double least_cosine = 0.9;
  return std::abs(sums.cosine().value_or(0)) > least_cosine &&
         leaves_only_rounding(entry, square(sums.product - sums.base_squares) / sums.base_squares);
}

bool looks_rearranged(const Entry& entry) {
  const Sums& sums = entry.result->sums;
  if (sums.count == 0) return false;
  // The errors of a cast mostly cancel in a sum.
  const Wide unit = entry.changes_dtype() ? Rounding(entry.base->dtype, entry.other->dtype).relative : 0;
  const Wide slack = 1e-7 + unit * (unit + 16 / std::sqrt(static_cast<Wide>(sums.count)));
  const bool keeps_norm = std::abs(sums.other_squares - sums.base_squares) <= slack * sums.base_squares;
  return keeps_norm && sums.difference_squares > 1e4 * square(slack) * sums.base_squares;
}

}  // namespace lens::diff
