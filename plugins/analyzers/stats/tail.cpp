#include "tail.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lens::stats {
namespace {

// Bins are taken by falling magnitude, and of each magnitude the positive one first.

double magnitude_of(const Distribution& distribution, std::uint32_t key, bool is_negative) {
  const double magnitude = distribution.histogram.magnitude_of(key);
  return std::abs(distribution.clamp(is_negative ? -magnitude : magnitude));
}

// Ranks count from 0 at the largest magnitude.
double magnitude_at(const Distribution& distribution, std::uint64_t rank) {
  const Histogram& histogram = distribution.histogram;
  for (std::uint32_t number = histogram.end_page(); number-- > histogram.first_page();) {
    const Histogram::Page* page = histogram.find_page(number);
    if (page == nullptr) continue;
    if (const std::uint64_t total = page->total(); rank >= total) {
      rank -= total;
      continue;
    }
    std::uint32_t i = page_bins - 1;
    for (; rank >= page->at(0, i) + page->at(1, i); --i) rank -= page->at(0, i) + page->at(1, i);
    return magnitude_of(distribution, number * page_bins + i, rank >= page->at(0, i));
  }
  return 0;
}

// Calls `visit(magnitude, count)` for the magnitudes that occur, other than zero, while that returns true.
template <class Visit>
void for_each_largest_first(const Distribution& distribution, Visit visit) {
  const Histogram& histogram = distribution.histogram;
  const double top = std::max(distribution.max, -distribution.min);
  const double bottom = std::max({distribution.min, -distribution.max, 0.0});
  const double top_of_both = bottom > 0 ? top : std::min(distribution.max, -distribution.min);
  for (std::uint32_t number = histogram.end_page(); number-- > histogram.first_page();) {
    const Histogram::Page* page = histogram.find_page(number);
    if (page == nullptr) continue;
    // Listed without a branch, since in a small tensor every other bin is empty.
    std::array<std::uint8_t, page_bins> occupied;
    std::size_t count = 0;
#pragma GCC unroll 8
    for (std::uint32_t i = page_bins; i > 0; --i) {
      occupied[count] = static_cast<std::uint8_t>(i - 1);
      count += (page->at(0, i - 1) | page->at(1, i - 1)) != 0;
    }
    for (const std::uint32_t i : std::span(occupied).first(count)) {
      const std::uint32_t key = number * page_bins + i;
      const std::uint64_t positive = page->at(0, i);
      const std::uint64_t negative = page->at(1, i);
      // Rounding may have carried a bin past the end of the data on its side.
      if (const double magnitude = histogram.magnitude_of(key); magnitude >= bottom && magnitude <= top_of_both) {
        if (!visit(magnitude, positive + negative)) return;
      } else if ((positive != 0 && !visit(magnitude_of(distribution, key, false), positive)) ||
                 (negative != 0 && !visit(magnitude_of(distribution, key, true), negative))) {
        return;
      }
    }
  }
}

}  // namespace

double magnitude_quantile(const Distribution& distribution, double share) {
  const std::uint64_t count = distribution.moments.count;
  const auto at_or_below = static_cast<std::uint64_t>(std::ceil(static_cast<double>(count) * share));
  return magnitude_at(distribution, count - at_or_below);
}

double quartile_octaves(const Distribution& distribution) {
  const std::uint64_t nonzero = distribution.moments.count - distribution.zero_count();
  return std::log2(magnitude_at(distribution, nonzero / 4)) -
         std::log2(magnitude_at(distribution, nonzero - (nonzero + 3) / 4));
}

std::uint64_t level_count(const Distribution& distribution, std::uint64_t most) {
  std::uint64_t levels = 0;
  double last = 0;
  for_each_largest_first(distribution, [&](double magnitude, std::uint64_t /*count*/) {
    levels += magnitude != std::exchange(last, magnitude) && magnitude != 0 ? 1 : 0;
    return levels <= most;
  });
  return levels;
}

Gap widest_gap(const Distribution& distribution) {
  constexpr std::uint64_t longest_burst = 256;
  const std::uint64_t nonzero = distribution.moments.count - distribution.zero_count();
  const std::uint64_t few = std::max(nonzero / 100, std::min(nonzero / 2, longest_burst));

  Gap widest;
  double upper = 0;
  std::uint64_t above = 0;
  for_each_largest_first(distribution, [&](double lower, std::uint64_t count) {
    if (above == 0) widest.floor = lower;
    const double ratio = std::min(upper / lower, std::numeric_limits<double>::max());
    if (ratio > widest.ratio) [[unlikely]]
      widest = {ratio, lower, above};
    upper = lower;
    above += count;
    return above <= few;
  });
  return widest;
}

}  // namespace lens::stats
