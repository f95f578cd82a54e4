// The largest magnitudes of a distribution, which must hold a finite value.
#pragma once

#include <cstdint>

#include "distribution.hpp"

namespace lens::stats {

// NumPy's `quantile(abs(x), share, method="inverted_cdf")`.
double magnitude_quantile(const Distribution& distribution, double share);

// log2 of the upper over the lower quartile of the magnitudes that are not zero. There must be one.
double quartile_octaves(const Distribution& distribution);

// How many different magnitudes the histogram tells apart, not counting zero. It stops just past `most`.
std::uint64_t level_count(const Distribution& distribution, std::uint64_t most);

// An empty stretch of magnitudes. The outliers of a trained tensor trail off from the rest; damage stands apart.
struct Gap {
  double ratio = 1;               // of its upper edge to its lower; 1 if there is no gap
  double floor = 0;               // its lower edge; the largest magnitude if there is no gap
  std::uint64_t count_above = 0;  // how many values lie beyond it
};

// The widest gap that has few values above it: 1% of those that are not zero, or else up to 256 and at most half.
// Zero is no edge, since every value is infinitely far from it.
Gap widest_gap(const Distribution& distribution);

}  // namespace lens::stats
