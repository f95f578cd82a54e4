#include "metrics.hpp"

namespace lens::logits {

std::vector<Metric> metrics_of(const Summary& summary) {
  const Totals& totals = summary.totals;
  const auto count = [](const char* name, const char* description, std::optional<double> value) {
    return Metric{{name, description, LENS_METRIC_COUNT}, value};
  };
  std::vector<Metric> metrics{
      count("positions", "Rows of logits", totals.positions),
      count("positions_compared", "Those with a softmax in both files; the other metrics cover these", totals.compared),
      {{"max_kl_div", "The largest KL(reference || other) of a position, in nats"}, summary.max_kl()},
      {{"mean_kl_div", "The mean KL of a position"}, summary.mean_kl()},
      {{"abs_diff", "The largest difference of two probabilities"}, summary.if_compared(totals.abs_diff)},
      {{"disagreement_top1", "The share of positions whose likeliest tokens differ"},
       summary.share(totals.top1_differs)},
      {{"disagreement_top5", "The share whose ordered top five differ"}, summary.share(totals.top5_differs)},
      {{"disagreement_top5_set", "The share whose top five differ in any order"},
       summary.share(totals.top5_set_differs)},
      count("worst_position", "The flat index of the position with the largest KL",
            summary.worst.empty() ? std::nullopt : std::optional<double>(summary.worst.front().index)),
      count("infinite_kl_positions", "Positions at which only the other file masks a possible token",
            totals.infinite_kl.count),
      {{"max_finite_kl_div", "The largest KL that is finite"}, summary.max_finite_kl()},
      {{"mean_finite_kl_div", "The mean of the KLs that are finite"}, summary.mean_finite_kl()},
      {{"mean_floored_kl_div",
        "The mean KL, in which a token that only the other file masks has a probability of 1e-12"},
       summary.mean_floored_kl()},
  };
  for (std::size_t i = 0; i < percentiles.size(); ++i) {
    metrics.push_back({{percentiles[i].metric, "A percentile of KL over the positions, within 0.4%"},
                       summary.if_compared(summary.kl_percentiles[i])});
  }
  return metrics;
}

}  // namespace lens::logits
