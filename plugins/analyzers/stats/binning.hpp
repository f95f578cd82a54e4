// Histograms to look at, from a distribution that holds a finite value. One without counts has nothing to show.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "distribution.hpp"

namespace lens::stats {

// Equal bins over the bulk of the values. Outliers are counted below and above, so that they do not flatten it.
BinCounts bin_values(const Distribution& values, const Bins& occupied, lens_dtype dtype);

// A bin for each power of two, from the smallest magnitude that is not zero to the largest.
BinCounts bin_magnitudes(const Distribution& values, const Bins& occupied);

}  // namespace lens::stats
