// The part of the judge that knows what the user's config was meant to do in this command.
#include "config/rules.hpp"
#include "rules/judge.hpp"

namespace lens::core {

bool matches_a_tensor(const Glob& glob, const Checkpoint& checkpoint) {
  const auto fits = [&](const Tensor& tensor) { return glob.matches(tensor.name); };
  return std::ranges::any_of(checkpoint.tensors, fits) || std::ranges::any_of(checkpoint.derived, fits);
}

void Judge::expect_pair_metrics(const std::vector<Metric>& metrics) {
  for (const Metric& metric : metrics) expected_pair_metrics_.insert(metric.name);
}

std::vector<const Rule*> Judge::due_rules() const {
  const auto is_expected = [&](std::size_t metric) {
    return metric < single_metric_count_ || expected_pair_metrics_.contains(metrics_[metric].name);
  };
  std::vector<const Rule*> rules;
  const auto add = [&](const Rule& rule, bool has_its_metrics) {
    if (rule.is_users && !rule.optional && (has_its_metrics || !rule.commands.empty())) rules.push_back(&rule);
  };
  for (const auto& condition : conditions_) add(condition->rule(), expects_analysis_);
  for (const auto& condition : pair_conditions_)
    add(condition->rule(), std::ranges::all_of(condition->used_metrics(), is_expected));
  return rules;
}

bool Judge::uses(std::string_view analyzer) const {
  const auto reads_it = [&](const std::unique_ptr<Condition>& condition) {
    return contains(condition->used_metrics(), analyzer, [&](std::size_t i) { return metrics_[i].analyzer; });
  };
  return std::ranges::any_of(conditions_, reads_it) || std::ranges::any_of(pair_conditions_, reads_it);
}

void Judge::watch_globs() {
  const auto watch = [&](const std::vector<Glob>& globs, const Origin& origin, const Rule* rule) {
    if (!origin.is_users()) return;
    for (const Glob& glob : globs) unmatched_globs_.push_back({&glob, &origin, rule});
  };
  for (const Conditions* conditions : {&conditions_, &pair_conditions_}) {
    for (const auto& condition : *conditions) {
      const Rule& rule = condition->rule();
      if (rule.optional) continue;
      for (const Match* match : matches_of(rule)) watch(match->names, match->origin, &rule);
    }
  }
  for (const BucketOverride& entry : config_.buckets) watch(entry.names, entry.origin, nullptr);
  for (const Ignore& ignore : config_.ignore) watch(ignore.names, ignore.rules.front().origin, nullptr);
}

std::vector<std::string> Judge::dead_globs() const {
  const std::vector<const Rule*> due = due_rules();
  std::vector<std::string> notes;
  for (const auto& [glob, origin, rule] : unmatched_globs_) {
    if (rule != nullptr && rule->is_users && !contains(due, rule)) continue;
    notes.emplace_back(
        origin->error(fmt::format("'{}' matches no tensor, so it has no effect.", glob->pattern())).what());
  }
  return notes;
}

}  // namespace lens::core
