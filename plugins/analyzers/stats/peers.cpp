#include "peers.hpp"

#include <algorithm>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <cmath>
#include <lens/positions.hpp>

namespace lens::stats {
namespace {

// The values at a rank and at the next, if there is one.
std::pair<double, double> select_pair(std::span<double> values, std::size_t rank) {
  const auto at = values.begin() + static_cast<std::ptrdiff_t>(rank);
  std::ranges::nth_element(values, at);
  return {*at, at + 1 == values.end() ? *at : *std::min_element(at + 1, values.end())};
}

}  // namespace

double Sample::quantile(double share) const {
  if (size() == 0) return NAN;
  const auto at = [this](std::size_t rank) { return sorted[sorted[rank] >= left_out ? rank + 1 : rank]; };
  const double position = share * static_cast<double>(size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(at(below), at(std::min(below + 1, size() - 1)), position - static_cast<double>(below));
}

double median(std::span<double> values) {
  const auto [below, above] = select_pair(values, (values.size() - 1) / 2);
  return (below + (values.size() % 2 == 0 ? above : below)) / 2;
}

double select_quantile(std::span<double> values, double share) {
  const double position = share * static_cast<double>(values.size() - 1);
  const auto [below, above] = select_pair(values, static_cast<std::size_t>(position));
  return std::lerp(below, above, position - std::floor(position));
}

void Peers::Groups::number(const Checkpoint& checkpoint, std::string_view (Tensor::*name_of)() const) {
  std::vector<std::string_view> names;
  Positions positions;
  of_tensors.reserve(checkpoint.tensors().size());
  for (const Tensor& tensor : checkpoint.tensors()) {
    const std::string_view name = (tensor.*name_of)();
    const std::size_t number =
        positions.add(quick_hash(name), names.size(), [&](std::size_t i) { return names[i] == name; });
    if (number == names.size()) names.push_back(name);
    of_tensors.push_back(static_cast<std::uint32_t>(number));
  }
  count = names.size();
}

Peers::Peers(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
  checkpoint.for_each(2, [&](std::size_t job) {
    job == 0 ? roles_.number(checkpoint, &Tensor::role) : buckets_.number(checkpoint, &Tensor::bucket);
  });
}

void Peers::prepare_roles() {
  sorted(roles_, variance);
  sorted(roles_, rms);
}

Sample Peers::others_of_role(const Tensor& tensor, Metric metric) {
  Sample sample{sorted(roles_, metric)[role_of(tensor)]};
  const double own = checkpoint_.metric(tensor, metric_names[metric]).value_or(NAN);
  // One that has vanished is not among them, and then the next larger one is left out.
  if (role_of(original_of(tensor)) == role_of(tensor) && !sample.sorted.empty() && own <= sample.sorted.back())
    sample.left_out = own;
  return sample;
}

Sample Peers::of_bucket(const Tensor& tensor, Metric metric) {
  return {sorted(buckets_, metric)[buckets_.of_tensors[tensor.index()]]};
}

const std::vector<std::vector<double>>& Peers::sorted(Groups& groups, Metric metric) {
  std::call_once(groups.sortings[metric], [&] {
    std::vector<std::vector<double>> all(groups.count);
    const bool is_bucket = &groups == &buckets_;
    for (const Tensor& peer : checkpoint_.tensors()) {
      const std::optional<double> value = checkpoint_.metric(peer, metric_names[metric]);
      if (is_bucket ? checkpoint_.metric(peer, "is_fixed_filter") == 1.0 : peer.role().empty()) continue;
      if (value && !peer.is_alias() && !has_vanished(checkpoint_, peer))
        all[groups.of_tensors[peer.index()]].push_back(*value);
    }
    for (std::vector<double>& values : all) boost::sort::pdqsort_branchless(values.begin(), values.end());
    groups.sorted[metric] = std::move(all);
  });
  return groups.sorted[metric];
}

}  // namespace lens::stats
