#include "summaries.hpp"

#include <algorithm>

#include "peers.hpp"

namespace lens::stats {
namespace {

struct Summary {
  Distribution values;

  std::vector<double> variances;  // one to a tensor
  std::vector<double> norms;
};

using Scope = std::pair<std::uint32_t, std::string>;  // LENS_SCOPE_..., and the name of the bucket or component
using Summaries = std::map<Scope, Summary>;

std::vector<Summary*> summaries_of(Summaries& summaries, const Group& group) {
  Summary* of_bucket = &summaries[{LENS_SCOPE_BUCKET, group.bucket}];
  if (!group.in_global) return {of_bucket};
  return {of_bucket, &summaries[{LENS_SCOPE_COMPONENT, group.component}], &summaries[{LENS_SCOPE_GLOBAL, ""}]};
}

void add_tensor(const std::vector<Summary*>& summaries, const Checkpoint& checkpoint, const Tensor& tensor,
                double mean) {
  // Once there is a mean, a metric can be undefined only by overflow.
  const auto metric = [&](std::string_view name) {
    return checkpoint.metric(tensor, name).value_or(std::numeric_limits<double>::infinity());
  };
  const auto count = tensor.element_count() - static_cast<std::uint64_t>(metric("nan_count") + metric("inf_count"));
  const long double deviation = metric("std");
  const Moments moments{count, mean, deviation * deviation * count};
  const double min = metric("min");
  const double max = metric("max");
  const double variance = metric("variance");
  const double norm = metric("l2_norm");
  for (Summary* summary : summaries) {
    summary->values.add(moments, min, max);
    summary->variances.push_back(variance);
    summary->norms.push_back(norm);
  }
}

void report(const Scope& scope, Summary& summary, std::vector<SummaryMetric>& metrics) {
  const auto set = [&](std::string name, double value) {
    metrics.push_back({scope.first, scope.second, std::move(name), value});
  };
  const Bins pooled = summary.values.histogram.bins();
  if (summary.values.moments.count == 0 || pooled.empty()) return;
  set("mean", static_cast<double>(summary.values.moments.mean));
  set("std", static_cast<double>(std::sqrt(summary.values.moments.variance())));
  for (const int percent : {1, 5, 50, 95, 99}) {
    set("p" + std::to_string(percent), summary.values.clamp(quantile(pooled, percent / 100.0)));
  }
  set("median_layer_variance", select_quantile(summary.variances, 0.5));
  set("median_layer_norm", select_quantile(summary.norms, 0.5));
  set("iqr_layer_norm", select_quantile(summary.norms, 0.75) - select_quantile(summary.norms, 0.25));
}

}  // namespace

std::optional<Group> group_of(const Tensor& tensor) {
  if (!tensor.is_floating() || tensor.is_alias() || tensor.is_decoded()) return std::nullopt;
  return Group{std::string(tensor.bucket()), std::string(tensor.component()), tensor.in_global()};
}

std::vector<SummaryMetric> summarize(const Tally& tally, const Checkpoint& checkpoint) {
  Summaries summaries;
  std::optional<Group> last;
  std::vector<Summary*> of_last;
  for (const Tensor& tensor : checkpoint.tensors()) {
    const std::optional<Group> group = group_of(tensor);
    const std::optional<double> mean = checkpoint.metric(tensor, "mean");
    if (!group || !mean) continue;
    if (group != last) of_last = summaries_of(summaries, *(last = group));
    add_tensor(of_last, checkpoint, tensor, *mean);
  }
  for (const auto& [group, histogram] : tally) {
    for (Summary* summary : summaries_of(summaries, group)) summary->values.histogram.add(histogram);
  }
  std::vector<SummaryMetric> metrics;
  for (auto& [scope, summary] : summaries) report(scope, summary, metrics);
  return metrics;
}

}  // namespace lens::stats
