#include "binning.hpp"

#include <algorithm>
#include <cmath>
#include <lens/sdk/dtype.hpp>

namespace lens::stats {
namespace {

constexpr double fewest_bins = 16;
constexpr double most_bins = 96;
// The bulk reaches this share of the distance between the 1st and the 99th percentile beyond them: for a normal
// distribution, to 5.8 standard deviations.
constexpr long double bulk_margin = 0.75;

// Long doubles, because the distance between two doubles need not fit in one.
struct Span {
  long double low;
  long double high;
};

Span bulk_of(const Distribution& values, const Bins& occupied) {
  // Whole ranks, and at least one from each end, so that a lone spike in a bias is an outlier too.
  const std::uint64_t count = values.moments.count;
  const std::uint64_t trimmed = count < 16 ? 0 : 1 + count / 100;
  const long double p1 = values.clamp(value_at_rank(occupied, trimmed));
  const long double p99 = values.clamp(value_at_rank(occupied, count - 1 - trimmed));
  const long double margin = p1 == p99 ? HUGE_VALL : bulk_margin * (p99 - p1);
  Span bulk{p1, p99};
  for (const Bin& bin : occupied) {
    const long double value = values.clamp(bin.value);
    if (value >= p1 - margin && value <= p99 + margin) bulk = {std::min(bulk.low, value), std::max(bulk.high, value)};
  }
  return bulk;
}

// How far apart the counted values near this magnitude can be. Narrower bins would show gaps that the data may not
// have.
long double resolution_at(long double magnitude, lens_dtype dtype) {
  const bool is_whole = traits(dtype).kind != Kind::floating && traits(dtype).kind != Kind::complex;
  if (magnitude == 0 || (is_whole && traits(dtype).bytes <= 2)) return 1;
  const long double spacing = std::ldexp(1.0L, std::ilogb(magnitude) - (dtype == LENS_F16 ? 10 : 7));
  return std::max<long double>(spacing, is_whole ? 1 : std::numeric_limits<double>::denorm_min());
}

}  // namespace

BinCounts bin_values(const Distribution& values, const Bins& occupied, lens_dtype dtype) {
  const Span bulk = bulk_of(values, occupied);
  const double wanted = std::clamp(2 * std::sqrt(static_cast<double>(values.moments.count)), fewest_bins, most_bins);
  // With a power of two as the step and its multiples as edges, neighbouring bins span equally many bit patterns.
  long double step = resolution_at(std::max(-bulk.low, bulk.high), dtype);
  while (bulk.high - bulk.low > step * wanted) step *= 2;
  const long double first = std::floor(bulk.low / step);
  const long double last = std::floor(bulk.high / step);
  if (std::max(-first, last + 1) * step > std::numeric_limits<double>::max()) return {};

  BinCounts bins{"Values", static_cast<double>(first * step), static_cast<double>(step)};
  bins.counts.resize(static_cast<std::size_t>(last - first) + 1);
  for (const Bin& bin : occupied) {
    const long double place = std::floor(values.clamp(bin.value) / step);
    (place < first  ? bins.below
     : place > last ? bins.above
                    : bins.counts[static_cast<std::size_t>(place - first)]) += bin.count;
  }
  return bins;
}

BinCounts bin_magnitudes(const Distribution& values, const Bins& occupied) {
  const auto exponent_of = [&](const Bin& bin) { return std::ilogb(values.clamp(bin.value)); };
  int lowest = std::numeric_limits<int>::max();
  int highest = std::numeric_limits<int>::min();
  for (const Bin& bin : occupied) {
    if (bin.value == 0) continue;
    lowest = std::min(lowest, exponent_of(bin));
    highest = std::max(highest, exponent_of(bin));
  }
  if (lowest > highest) return {};

  BinCounts bins{.title = "Magnitudes", .first = static_cast<double>(lowest), .axis = LENS_AXIS_LOG2};
  bins.counts.resize(static_cast<std::size_t>(highest - lowest) + 1);
  for (const Bin& bin : occupied) {
    if (bin.value != 0) bins.counts[static_cast<std::size_t>(exponent_of(bin) - lowest)] += bin.count;
  }
  return bins;
}

}  // namespace lens::stats
