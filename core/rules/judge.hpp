// From metrics and proven damage to the findings of a report.
#pragma once

#include "catalog/checkpoint.hpp"
#include "rules/condition.hpp"

namespace lens::core {

class Judge {
 public:
  // Compiles every rule, so that a mistake in the config shows before any weight is read.
  // Without a `command`, that includes the built-in rules of every command.
  Judge(const Config& config, const AnalyzerSet& analyzers, const Registry& registry, std::string_view command = {},
        unsigned workers = 1);

  // Those of single tensors, as the analyzers order them, and then those that comparisons can have.
  [[nodiscard]] const std::vector<Metric>& metrics() const { return metrics_; }
  // Whether a rule about pairs also looks at the metrics of a single tensor.
  [[nodiscard]] bool pairs_need_analysis() const;

  // Leaves the checkpoint's findings complete, filtered, located and sorted, the most severe first.
  void judge(Checkpoint& checkpoint);
  // The same for the pairs of a comparison, given as tensors that have all of `metrics`.
  // `known` findings count for `unless`.
  void judge_pairs(Checkpoint& pairs, const std::vector<Finding>& known) { apply_all(pair_conditions_, pairs, known); }

 private:
  using Conditions = std::vector<std::unique_ptr<Condition>>;

  void apply_all(Conditions& conditions, Checkpoint& checkpoint, const std::vector<Finding>& known);

  const Config& config_;
  unsigned workers_;
  std::vector<Metric> metrics_;
  std::size_t single_metric_count_;
  Conditions conditions_;
  Conditions pair_conditions_;
};

void sort_by_severity(std::vector<Finding>& findings);

}  // namespace lens::core
