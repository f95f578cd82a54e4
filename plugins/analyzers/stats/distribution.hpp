// All that is kept of a run of values.
#pragma once

#include "histogram.hpp"
#include "moments.hpp"

namespace lens::stats {

struct Distribution {
  std::uint64_t nan_count = 0;
  std::uint64_t inf_count = 0;
  // The rest describes the finite values.
  Moments moments;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  Histogram histogram;  // exact for dtypes of up to 16 bits, else rounded to 8 significant bits

  void add(const Moments& more, double lowest, double highest) {
    moments.merge(more);
    // Adding 0 turns -0 into 0, so that it does not matter which of them came first.
    min = std::min(min, lowest + 0.0);
    max = std::max(max, highest + 0.0);
  }

  void merge(const Distribution& next) {
    nan_count += next.nan_count;
    inf_count += next.inf_count;
    add(next.moments, next.min, next.max);
    histogram.add(next.histogram);
  }

  [[nodiscard]] std::uint64_t zero_count() const { return histogram.zero_count(); }
  // Brings a bin's value, which rounding may have carried past the data, back into their range.
  [[nodiscard]] double clamp(double value) const { return std::min(std::max(value, min), max); }
};

}  // namespace lens::stats
