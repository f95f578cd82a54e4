// How the scale of one role changes with depth.
#include <algorithm>
#include <array>
#include <cmath>

#include "checkpoint_metrics.hpp"

namespace lens::stats {
namespace {

struct Entry {
  std::uint64_t layer;
  std::size_t tensor;
  double scale;  // 0 for a tied tensor
};

constexpr std::ptrdiff_t reach = 3;  // in layers, to either side

struct Point {
  double layer;
  double log_scale;
};

// Siegel's repeated medians (Biometrika 69, 1982) give a line that a minority of wild points cannot move.
double on_robust_line(std::span<const Point> points, double layer) {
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

// Fits a line to the logarithms of each layer's nearest neighbours. A role with one layer has no trend.
void set_trend(Checkpoint& checkpoint, std::vector<Entry>& entries) {
  if (!std::ranges::is_sorted(entries, {}, &Entry::layer)) std::ranges::sort(entries, {}, &Entry::layer);
  std::vector<std::span<const Entry>> layers;  // each has several if it has experts
  std::vector<Point> points;
  std::vector<double> scales;
  for (auto first = entries.begin(), end = first; first != entries.end(); first = end) {
    scales.clear();
    for (; end != entries.end() && end->layer == first->layer; ++end) {
      if (end->scale > 0) scales.push_back(end->scale);
    }
    if (scales.empty()) continue;
    layers.emplace_back(first, end);
    points.push_back({static_cast<double>(first->layer), std::log(median(scales))});
  }
  if (layers.size() < 2) return;
  const std::ptrdiff_t count = std::ssize(points);
  const std::ptrdiff_t width = std::min(2 * reach + 1, count);
  std::vector<Point> neighbours;
  for (std::ptrdiff_t own = 0; own < count; ++own) {
    const std::ptrdiff_t first = std::clamp<std::ptrdiff_t>(own - reach, 0, count - width);
    neighbours.assign(points.begin() + first, points.begin() + first + width);
    neighbours.erase(neighbours.begin() + (own - first));
    const double expected = std::exp(on_robust_line(neighbours, points[own].layer));
    for (const Entry& entry : layers[own]) {
      checkpoint.set_metric(checkpoint.tensors()[entry.tensor], "trend_rms", expected);
      checkpoint.set_metric(checkpoint.tensors()[entry.tensor], "is_end_layer", own == 0 || own == count - 1 ? 1 : 0);
    }
  }
}

}  // namespace

void set_trends(Checkpoint& checkpoint, const Peers& peers) {
  std::vector<std::vector<Entry>> roles(peers.role_count());
  for (const Tensor& tensor : checkpoint.tensors()) {
    const std::optional<double> rms = checkpoint.metric(tensor, "rms");
    if (!rms || tensor.layer() == unknown || tensor.role().empty() || has_vanished(checkpoint, tensor)) continue;
    roles[peers.role_of(tensor)].push_back({tensor.layer(), tensor.index(), tensor.is_alias() ? 0 : *rms});
  }
  checkpoint.for_each(roles.size(), [&](std::size_t role) { set_trend(checkpoint, roles[role]); });
}

}  // namespace lens::stats
