// How the scale of one role changes with depth.
#pragma once

#include <algorithm>
#include <array>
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

constexpr std::ptrdiff_t reach = 3;  // in layers, to either side

struct Point {
  double layer;
  double log_scale;
};

inline double median(std::span<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Siegel's repeated medians (Biometrika 69, 1982) give a line that a minority of wild points cannot move.
inline double on_robust_line(std::span<const Point> points, double layer) {
  std::array<double, 2 * reach> slopes;
  std::array<double, 2 * reach> values;
  for (std::size_t i = 0; i < points.size(); ++i) {
    std::size_t count = 0;
    for (const Point& to : points) {
      if (to.layer != points[i].layer)
        values[count++] = (to.log_scale - points[i].log_scale) / (to.layer - points[i].layer);
    }
    slopes[i] = count == 0 ? 0 : median({values.data(), count});
  }
  const double slope = median({slopes.data(), points.size()});
  for (std::size_t i = 0; i < points.size(); ++i) values[i] = points[i].log_scale + slope * (layer - points[i].layer);
  return median({values.data(), points.size()});
}

}  // namespace detail

// Fits a line to the logarithms of each layer's nearest neighbours. A role with one layer has no trend.
inline Trends trends_of(DepthProfile profile) {
  if (profile.size() < 2) return {};
  std::vector<detail::Point> points;
  for (auto& [layer, scales] : profile) {
    points.push_back({static_cast<double>(layer), std::log(detail::median(scales))});
  }
  const std::ptrdiff_t count = std::ssize(points);
  const std::ptrdiff_t width = std::min(2 * detail::reach + 1, count);
  Trends trends;
  std::vector<detail::Point> neighbours;
  std::ptrdiff_t own = 0;
  for (const auto& entry : profile) {
    const std::ptrdiff_t first = std::clamp<std::ptrdiff_t>(own - detail::reach, 0, count - width);
    neighbours.assign(points.begin() + first, points.begin() + first + width);
    neighbours.erase(neighbours.begin() + (own - first));
    const double expected = std::exp(detail::on_robust_line(neighbours, static_cast<double>(entry.first)));
    trends.emplace_hint(trends.end(), entry.first, Trend{expected, own == 0 || own == count - 1});
    ++own;
  }
  return trends;
}

}  // namespace lens::stats
