#include "distribution.hpp"

#include <algorithm>
#include <cmath>

namespace lens::stats {

double value_at_rank(const Histogram& histogram, std::uint64_t rank) {
  for (const Bin& bin : histogram) {
    if (rank < bin.count) return bin.value;
    rank -= bin.count;
  }
  return histogram.back().value;
}

double quantile(const Histogram& histogram, double share) {
  std::uint64_t count = 0;
  for (const Bin& bin : histogram) count += bin.count;
  const double position = share * static_cast<double>(count - 1);
  const auto rank = static_cast<std::uint64_t>(position);
  return std::lerp(value_at_rank(histogram, rank), value_at_rank(histogram, rank + 1), position - std::floor(position));
}

void Distribution::add(const Moments& more, double lowest, double highest) {
  moments.merge(more);
  // Adding 0 turns -0 into 0, so that it does not matter which of them came first.
  min = std::min(min, lowest + 0.0);
  max = std::max(max, highest + 0.0);
}

void Distribution::add_bins(const Histogram& more) {
  // One thread at a time merges a tensor's slabs, and after the first few they bring hardly any new value.
  Histogram unseen;
  auto own = histogram.begin();
  for (const Bin& bin : more) {
    while (own != histogram.end() && own->value < bin.value) ++own;
    if (own != histogram.end() && own->value == bin.value) {
      own++->count += bin.count;
    } else {
      unseen.push_back(bin);
    }
  }
  auto old_end = static_cast<std::ptrdiff_t>(histogram.size());
  histogram.resize(histogram.size() + unseen.size());
  auto placed = histogram.end();
  for (auto bin = unseen.rbegin(); bin != unseen.rend(); ++bin) {
    const auto is_lower = [&](const Bin& old) { return old.value <= bin->value; };
    const auto higher = std::partition_point(histogram.begin(), histogram.begin() + old_end, is_lower);
    placed = std::move_backward(higher, histogram.begin() + old_end, placed);
    *--placed = *bin;
    old_end = higher - histogram.begin();
  }
}

void Distribution::merge(const Distribution& next) {
  nan_count += next.nan_count;
  inf_count += next.inf_count;
  add(next.moments, next.min, next.max);
  add_bins(next.histogram);
}

std::uint64_t Distribution::zero_count() const {
  std::uint64_t count = 0;
  auto bin = std::partition_point(histogram.begin(), histogram.end(), [](const Bin& b) { return b.value < 0; });
  for (; bin != histogram.end() && bin->value == 0; ++bin) count += bin->count;
  return count;
}

}  // namespace lens::stats
