#include "summaries.hpp"

#include <algorithm>

#include "peers.hpp"

namespace lens::stats {
namespace {

struct Summary {
  Distribution values;
  RoundedCounter pooled;
  std::vector<double> variances;  // one to a tensor
  std::vector<double> norms;
};

using Scope = std::pair<std::uint32_t, std::string>;  // LENS_SCOPE_..., and the name of the bucket or component
using Summaries = std::map<Scope, Summary>;

template <class Visit>
void for_each_summary(Summaries& summaries, const Group& group, Visit visit) {
  visit(summaries[{LENS_SCOPE_BUCKET, group.bucket}]);
  if (!group.in_global) return;
  visit(summaries[{LENS_SCOPE_COMPONENT, group.component}]);
  visit(summaries[{LENS_SCOPE_GLOBAL, ""}]);
}

void add_tensor(Summaries& summaries, const Checkpoint& checkpoint, const Tensor& tensor) {
  const std::optional<Group> group = group_of(tensor);
  if (!group || !checkpoint.metric(tensor, "mean")) return;
  // Once there is a mean, a metric can be undefined only by overflow.
  const auto metric = [&](std::string_view name) {
    return checkpoint.metric(tensor, name).value_or(std::numeric_limits<double>::infinity());
  };
  const auto count = tensor.element_count() - static_cast<std::uint64_t>(metric("nan_count") + metric("inf_count"));
  const long double deviation = metric("std");
  const Moments moments{count, metric("mean"), deviation * deviation * count};
  const double min = metric("min");
  const double max = metric("max");
  const double variance = metric("variance");
  const double norm = metric("l2_norm");
  for_each_summary(summaries, *group, [&](Summary& summary) {
    summary.values.add(moments, min, max);
    summary.variances.push_back(variance);
    summary.norms.push_back(norm);
  });
}

void report(Checkpoint& checkpoint, const Scope& scope, Summary& summary) {
  const auto set = [&](std::string_view metric, double value) {
    checkpoint.set_summary(scope.first, scope.second, metric, value);
  };
  const Histogram pooled = summary.pooled.histogram();
  if (summary.values.moments.count == 0 || pooled.empty()) return;
  set("mean", static_cast<double>(summary.values.moments.mean));
  set("std", static_cast<double>(std::sqrt(summary.values.moments.variance())));
  for (const int percent : {1, 5, 50, 95, 99}) {
    set("p" + std::to_string(percent), summary.values.clamp(quantile(pooled, percent / 100.0)));
  }
  std::ranges::sort(summary.variances);
  std::ranges::sort(summary.norms);
  const Sample norms{summary.norms};
  set("median_layer_variance", Sample{summary.variances}.median());
  set("median_layer_norm", norms.median());
  set("iqr_layer_norm", norms.quantile(0.75) - norms.quantile(0.25));
}

}  // namespace

std::optional<Group> group_of(const Tensor& tensor) {
  if (!tensor.is_floating() || tensor.is_alias() || tensor.is_decoded()) return std::nullopt;
  return Group{std::string(tensor.bucket()), std::string(tensor.component()), tensor.in_global()};
}

void summarize(const Tally& tally, Checkpoint& checkpoint) {
  Summaries summaries;
  for (const Tensor& tensor : checkpoint.tensors()) add_tensor(summaries, checkpoint, tensor);
  for (const auto& [group, counter] : tally) {
    const Histogram histogram = counter.histogram();
    for_each_summary(summaries, group, [&](Summary& summary) { summary.pooled.add(histogram); });
  }
  for (auto& [scope, summary] : summaries) report(checkpoint, scope, summary);
}

}  // namespace lens::stats
