// All that is kept of a run of values.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "moments.hpp"

namespace lens::stats {

struct Bin {
  double value;
  std::uint64_t count;
};

// Occupied bins of finite values, in ascending order. Neighbours may be equal, as -0 and 0 are.
using Histogram = std::vector<Bin>;

// Ranks count from 0. The histogram must not be empty.
double value_at_rank(const Histogram& histogram, std::uint64_t rank);

// Interpolates between ranks, as NumPy's `quantile` does by default. The histogram must not be empty.
double quantile(const Histogram& histogram, double share);

struct Distribution {
  std::uint64_t nan_count = 0;
  std::uint64_t inf_count = 0;
  // The rest describes the finite values.
  Moments moments;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  Histogram histogram;  // exact for dtypes of up to 16 bits, else rounded to 8 significant bits

  void add(const Moments& more, double lowest, double highest);
  void add_bins(const Histogram& more);
  void merge(const Distribution& next);

  [[nodiscard]] std::uint64_t zero_count() const;
  // Brings a bin's value, which rounding may have carried past the data, back into their range.
  [[nodiscard]] double clamp(double value) const { return value < min ? min : value > max ? max : value; }
};

}  // namespace lens::stats
