// Whether a tensor's largest value is alone, or one of several large ones that lie close together.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "lib/bit_patterns/float_block.hpp"

namespace lens::corruption {

// Smaller magnitudes are common in healthy weights.
inline constexpr double least_spike = 16;

struct Burst {
  std::size_t count;
  std::size_t length;  // from the first of them to the last
  bool operator==(const Burst&) const = default;
};

// A large value is nearer to the peak than to the median of its surroundings, on a logarithmic scale. Most tensors
// have no peak that could be a spike, and are spared the search.
inline std::optional<Burst> burst_around(const bit_patterns::FloatBlock& block, std::size_t peak_position) {
  constexpr std::size_t reach = 256;
  const double peak = block.magnitude_at(peak_position);
  if (peak < least_spike) return std::nullopt;

  std::vector<double> around;
  const std::size_t end = std::min(peak_position + reach + 1, block.patterns.count);
  for (std::size_t i = peak_position - std::min(peak_position, reach); i < end; ++i) {
    const double magnitude = block.magnitude_at(i);
    around.push_back(std::isfinite(magnitude) ? magnitude : 0);
  }
  std::vector<double> ranked = around;
  const auto median = ranked.begin() + (std::ssize(ranked) - 1) / 2;
  std::nth_element(ranked.begin(), median, ranked.end());
  const double level = std::clamp(std::sqrt(peak) * std::sqrt(*median), least_spike, peak);

  const auto is_large = [level](double magnitude) { return magnitude >= level; };
  const auto first = std::find_if(around.begin(), around.end(), is_large);
  const auto past_last = std::find_if(around.rbegin(), around.rend(), is_large).base();
  return Burst{static_cast<std::size_t>(std::count_if(first, past_last, is_large)),
               static_cast<std::size_t>(past_last - first)};
}

}  // namespace lens::corruption
