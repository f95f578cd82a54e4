#include "tail.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lens::stats {
namespace {

// Yields the bins by falling magnitude, by taking from whichever end of the histogram is farther from zero.
class LargestFirst {
 public:
  explicit LargestFirst(const Distribution& distribution)
      : distribution_(&distribution), low_(distribution.histogram.begin()), high_(distribution.histogram.end()) {}

  [[nodiscard]] bool done() const { return low_ == high_; }

  Bin next() {
    const Bin& bin = -low_->value > (high_ - 1)->value ? *low_++ : *--high_;
    return {std::abs(distribution_->clamp(bin.value)), bin.count};
  }

 private:
  const Distribution* distribution_;
  Histogram::const_iterator low_;
  Histogram::const_iterator high_;
};

}  // namespace

double magnitude_quantile(const Distribution& distribution, double share) {
  const std::uint64_t count = distribution.moments.count;
  const auto at_or_below = static_cast<std::uint64_t>(std::ceil(static_cast<double>(count) * share));
  LargestFirst bins(distribution);
  Bin bin = bins.next();
  for (std::uint64_t seen = bin.count; seen + at_or_below <= count && !bins.done(); seen += bin.count) {
    bin = bins.next();
  }
  return bin.value;
}

double quartile_octaves(const Distribution& distribution) {
  const std::uint64_t nonzero = distribution.moments.count - distribution.zero_count();
  LargestFirst bins(distribution);
  Bin bin = bins.next();
  std::uint64_t seen = bin.count;
  const auto log_of_rank = [&](std::uint64_t from_top) {
    for (; seen <= from_top && !bins.done(); seen += bin.count) bin = bins.next();
    return std::log2(bin.value);
  };
  const double upper = log_of_rank(nonzero / 4);
  return upper - log_of_rank(nonzero - (nonzero + 3) / 4);
}

Gap widest_gap(const Distribution& distribution) {
  constexpr std::uint64_t longest_burst = 256;
  const std::uint64_t nonzero = distribution.moments.count - distribution.zero_count();
  const std::uint64_t few = std::max(nonzero / 100, std::min(nonzero / 2, longest_burst));

  LargestFirst bins(distribution);
  Bin upper = bins.next();
  Gap widest{.floor = upper.value};
  for (std::uint64_t above = upper.count; above <= few; above += upper.count) {
    const Bin lower = bins.next();  // not zero, since at least half of the other values are still to come
    const double ratio = std::min(upper.value / lower.value, std::numeric_limits<double>::max());
    if (ratio > widest.ratio) widest = {ratio, lower.value, above};
    upper = lower;
  }
  return widest;
}

}  // namespace lens::stats
