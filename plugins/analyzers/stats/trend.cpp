// How the scale of one role changes with depth.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "checkpoint_metrics.hpp"

namespace lens::stats {
namespace {

struct Layer {
  std::vector<Tensor> tensors;  // several if it has experts
  std::vector<double> scales;   // the positive ones, and those of tied tensors once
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
void set_trend(Checkpoint& checkpoint, std::map<std::uint64_t, Layer>& layers) {
  std::erase_if(layers, [](const auto& entry) { return entry.second.scales.empty(); });
  if (layers.size() < 2) return;
  std::vector<Point> points;
  for (auto& [number, layer] : layers) points.push_back({static_cast<double>(number), std::log(median(layer.scales))});
  const std::ptrdiff_t count = std::ssize(points);
  const std::ptrdiff_t width = std::min(2 * reach + 1, count);
  std::vector<Point> neighbours;
  std::ptrdiff_t own = 0;
  for (const auto& [number, layer] : layers) {
    const std::ptrdiff_t first = std::clamp<std::ptrdiff_t>(own - reach, 0, count - width);
    neighbours.assign(points.begin() + first, points.begin() + first + width);
    neighbours.erase(neighbours.begin() + (own - first));
    const double expected = std::exp(on_robust_line(neighbours, static_cast<double>(number)));
    for (const Tensor& tensor : layer.tensors) {
      checkpoint.set_metric(tensor, "trend_rms", expected);
      checkpoint.set_metric(tensor, "is_end_layer", own == 0 || own == count - 1 ? 1 : 0);
    }
    ++own;
  }
}

}  // namespace

void set_trends(Checkpoint& checkpoint, const Peers& peers) {
  std::vector<std::map<std::uint64_t, Layer>> roles(peers.role_count());
  for (const Tensor& tensor : checkpoint.tensors()) {
    const std::optional<double> rms = checkpoint.metric(tensor, "rms");
    if (!rms || tensor.layer() == unknown || tensor.role().empty() || has_vanished(checkpoint, tensor)) continue;
    Layer& layer = roles[peers.role_of(tensor)][tensor.layer()];
    layer.tensors.push_back(tensor);
    if (*rms > 0 && !tensor.is_alias()) layer.scales.push_back(*rms);
  }
  for (auto& layers : roles) set_trend(checkpoint, layers);
}

}  // namespace lens::stats
