// How the scale of one role changes with depth.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace lens::stats {

// Positive scales by layer. A layer has several if it has experts.
using DepthProfile = std::map<std::uint64_t, std::vector<double>>;

struct Trend {
  double expected;  // judging by the other layers alone
  bool is_end;
};

using Trends = std::map<std::uint64_t, Trend>;

namespace detail {

struct Point {
  double layer;
  double log_scale;
};

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Siegel's repeated medians (Biometrika 69, 1982) give a line that a minority of wild points cannot move.
inline double on_robust_line(std::span<const Point> points, double layer) {
  std::vector<double> slopes;
  for (const Point& from : points) {
    std::vector<double> from_here;
    for (const Point& to : points) {
      if (to.layer != from.layer) from_here.push_back((to.log_scale - from.log_scale) / (to.layer - from.layer));
    }
    slopes.push_back(from_here.empty() ? 0 : median(std::move(from_here)));
  }
  const double slope = median(std::move(slopes));
  std::vector<double> guesses;
  for (const Point& from : points) guesses.push_back(from.log_scale + slope * (layer - from.layer));
  return median(std::move(guesses));
}

}  // namespace detail

// Fits a line to the logarithms of each layer's nearest neighbours. A role with one layer has no trend.
inline Trends trends_of(DepthProfile profile) {
  constexpr std::ptrdiff_t reach = 3;
  if (profile.size() < 2) return {};
  std::vector<detail::Point> points;
  for (auto& [layer, scales] : profile) {
    points.push_back({static_cast<double>(layer), std::log(detail::median(std::move(scales)))});
  }
  const std::ptrdiff_t count = std::ssize(points);
  const std::ptrdiff_t width = std::min(2 * reach + 1, count);
  Trends trends;
  std::ptrdiff_t own = 0;
  for (const auto& entry : profile) {
    const std::ptrdiff_t first = std::clamp<std::ptrdiff_t>(own - reach, 0, count - width);
    std::vector<detail::Point> neighbours(points.begin() + first, points.begin() + first + width);
    neighbours.erase(neighbours.begin() + (own - first));
    const double expected = std::exp(detail::on_robust_line(neighbours, static_cast<double>(entry.first)));
    trends[entry.first] = {expected, own == 0 || own == count - 1};
    ++own;
  }
  return trends;
}

}  // namespace lens::stats
