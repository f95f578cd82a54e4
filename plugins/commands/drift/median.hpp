#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "lib/saves/names.hpp"

namespace lens::drift {

// Of an even number of values, medians here are the higher of the middle two: as a yardstick, it raises fewer alarms.
inline std::optional<double> median(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// The lower of the middle two, for what is held against a yardstick.
inline std::optional<double> low_median(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// The median of the `sorted` values without one of them, `own`.
inline std::optional<double> median_of_others(const std::vector<double>& sorted, double own) {
  if (sorted.size() < 2) return std::nullopt;
  const std::size_t middle = (sorted.size() - 1) / 2;
  return sorted[middle] < own ? sorted[middle] : sorted[middle + 1];
}

}  // namespace lens::drift
