#include "peers.hpp"

#include <algorithm>
#include <cmath>

namespace lens::stats {

double Sample::quantile(double share) const {
  if (size() == 0) return NAN;
  const auto at = [this](std::size_t rank) { return sorted[rank < left_out ? rank : rank + 1]; };
  const double position = share * static_cast<double>(size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(at(below), at(std::min(below + 1, size() - 1)), position - static_cast<double>(below));
}

double median(std::span<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Sample Peers::others_of_role(const Tensor& tensor, std::string_view metric) {
  Sample sample = group(roles_, &Tensor::role, tensor, metric);
  const std::optional<double> own = checkpoint_.metric(tensor, metric);
  if (own && original_of(tensor).role() == tensor.role())
    sample.left_out = std::ranges::lower_bound(sample.sorted, *own) - sample.sorted.begin();
  return sample;
}

Sample Peers::of_bucket(const Tensor& tensor, std::string_view metric) {
  return group(buckets_, &Tensor::bucket, tensor, metric);
}

Sample Peers::group(GroupsByMetric& cache, GroupOf group_of, const Tensor& tensor, std::string_view metric) {
  const auto [entry, is_new] = cache.try_emplace(metric);
  Groups& groups = entry->second;
  if (is_new) {
    for (const Tensor& peer : checkpoint_.tensors()) {
      const std::optional<double> value = checkpoint_.metric(peer, metric);
      if (group_of == &Tensor::bucket && checkpoint_.metric(peer, "is_fixed_filter") == 1.0) continue;
      if (value && !peer.is_alias() && !(peer.*group_of)().empty() && !has_vanished(checkpoint_, peer))
        groups[(peer.*group_of)()].push_back(*value);
    }
    for (auto& [name, values] : groups) std::ranges::sort(values);
  }
  const auto found = groups.find((tensor.*group_of)());
  return found == groups.end() ? Sample{} : Sample{found->second};
}

}  // namespace lens::stats
