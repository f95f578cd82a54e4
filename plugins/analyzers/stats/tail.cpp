#include "tail.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lens::stats {
namespace {

// Walks the bins by falling magnitude, by taking from whichever end of the histogram is farther from zero.
class LargestFirst {
 public:
  explicit LargestFirst(const Distribution& distribution)
      : distribution_(&distribution), low_(distribution.histogram.begin()), high_(distribution.histogram.end()) {}

  // The number of values in the bins so far.
  [[nodiscard]] std::uint64_t seen() const { return seen_; }

  // Ranks count from 0 at the largest magnitude, and must not fall from call to call.
  double magnitude_at(std::uint64_t rank) {
    while (seen_ <= rank && low_ != high_) {
      bin_ = -low_->value > (high_ - 1)->value ? *low_++ : *--high_;
      seen_ += bin_.count;
    }
    return std::abs(distribution_->clamp(bin_.value));
  }

 private:
  const Distribution* distribution_;
  Histogram::const_iterator low_;
  Histogram::const_iterator high_;
  Bin bin_{};
  std::uint64_t seen_ = 0;
};

}  // namespace

double magnitude_quantile(const Distribution& distribution, double share) {
  const std::uint64_t count = distribution.moments.count;
  const auto at_or_below = static_cast<std::uint64_t>(std::ceil(static_cast<double>(count) * share));
  return LargestFirst(distribution).magnitude_at(count - at_or_below);
}

double quartile_octaves(const Distribution& distribution) {
  const std::uint64_t nonzero = distribution.moments.count - distribution.zero_count();
  LargestFirst bins(distribution);
  const double upper = std::log2(bins.magnitude_at(nonzero / 4));
  return upper - std::log2(bins.magnitude_at(nonzero - (nonzero + 3) / 4));
}

std::uint64_t level_count(const Distribution& distribution) {
  LargestFirst bins(distribution);
  std::uint64_t levels = 0;
  for (double last = 0; bins.seen() < distribution.moments.count;) {
    const double magnitude = bins.magnitude_at(bins.seen());
    levels += magnitude != last && magnitude != 0 ? 1 : 0;
    last = magnitude;
  }
  return levels;
}

Gap widest_gap(const Distribution& distribution) {
  constexpr std::uint64_t longest_burst = 256;
  const std::uint64_t nonzero = distribution.moments.count - distribution.zero_count();
  const std::uint64_t few = std::max(nonzero / 100, std::min(nonzero / 2, longest_burst));

  LargestFirst bins(distribution);
  double upper = bins.magnitude_at(0);
  Gap widest{.floor = upper};
  for (std::uint64_t above = bins.seen(); above <= few; above = bins.seen()) {
    const double lower = bins.magnitude_at(above);  // not zero, since at least half of the values are still to come
    const double ratio = std::min(upper / lower, std::numeric_limits<double>::max());
    if (ratio > widest.ratio) widest = {ratio, lower, above};
    upper = lower;
  }
  return widest;
}

}  // namespace lens::stats
