// From metrics and proven damage to the findings of a report.
#pragma once

#include <set>

#include "model/checkpoint.hpp"
#include "rules/condition.hpp"

namespace lens::core {

class Judge {
 public:
  // Compiles every rule, so that a mistake in the config shows before any weight is read.
  // Without a `command`, that includes the built-in rules of every command.
  Judge(const Config& config, std::vector<Metric> metrics, const Registry& registry, std::string_view command = {},
        unsigned workers = 1);

  // Those of single tensors, as the analyzers order them, and then those that comparisons can have.
  [[nodiscard]] const std::vector<Metric>& metrics() const { return metrics_; }
  // Whether a rule about pairs also looks at the metrics of a single tensor.
  [[nodiscard]] bool pairs_need_analysis() const;

  // Leaves the checkpoint's findings complete, filtered, located and sorted, the most severe first.
  // `require` is not about a mere reference. A tensor may also meet it by one of the `other_names` that it was paired
  // under.
  void judge(Checkpoint& checkpoint, bool is_subject = true, std::span<const std::string> other_names = {});
  // The same for the pairs of a comparison, given as tensors that have all of `metrics`.
  // `other` gives the metadata, and its findings count for `unless`.
  void judge_pairs(Checkpoint& pairs, const Checkpoint& other) { apply_all(pair_conditions_, pairs, &other); }

  // The command has asked for the metrics of single tensors, or for these of pairs, even if it may read no weights.
  void expect_analysis() { expects_analysis_ = true; }
  void expect_pair_metrics(const std::vector<Metric>& metrics);
  // The user's rules that this command owes a verdict: those that name it, and those whose metrics it asked for.
  [[nodiscard]] std::vector<const Rule*> due_rules() const;
  // Those that this command holds its inputs to.
  [[nodiscard]] std::span<const Requirement> requirements() const { return requirements_; }
  // What is to be said of the user's globs that matched no name in all that was judged.
  [[nodiscard]] std::vector<std::string> dead_globs() const;
  // Whether a rule reads one of this analyzer's metrics.
  [[nodiscard]] bool uses(std::string_view analyzer) const;

 private:
  using Conditions = std::vector<std::unique_ptr<Condition>>;

  struct WatchedGlob {
    const Glob* glob;
    const Origin* origin;
    const Rule* rule;  // null outside `rules`
  };

  void watch_globs();
  void apply_all(Conditions& conditions, Checkpoint& checkpoint, const Checkpoint* other);
  void measure_reported(Checkpoint& checkpoint, const Metadata& metadata);

  const Config& config_;
  unsigned workers_;
  std::vector<Metric> metrics_;
  std::size_t single_metric_count_;
  Conditions conditions_;
  Conditions pair_conditions_;
  Conditions measures_;  // of reported rules that have a `size`
  std::span<const Requirement> requirements_;
  bool expects_analysis_ = false;
  std::set<std::string> expected_pair_metrics_;
  std::vector<WatchedGlob> unmatched_globs_;
};

// Whether a glob fits the name of a stored tensor or of a quantized weight.
bool matches_a_tensor(const Glob& glob, const Checkpoint& checkpoint);

void sort_by_severity(std::vector<Finding>& findings);

}  // namespace lens::core
