#include "rules/judge.hpp"

#include <cfloat>
#include <set>
#include <unordered_map>

#include "catalog/open_files.hpp"
#include "rules/excuses.hpp"
#include "rules/locate.hpp"
#include "rules/required.hpp"
#include "scan/whole_pass.hpp"
#include "support/monitor.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

void report_undecodable(Checkpoint& checkpoint, unsigned workers) {
  FindingGroups findings(checkpoint.findings);
  const auto is_undecodable = [&](std::size_t i) {
    return checkpoint.tensors[i].selected && checkpoint.tensors[i].state == TensorState::undecodable;
  };
  for (const std::size_t i : indexes_where(checkpoint.tensors.size(), workers, is_undecodable)) {
    const Tensor& tensor = checkpoint.tensors[i];
    findings.add({.rule = rule_id::unread_tensor, .message = tensor.why_undecodable(), .tensors = {tensor.name}});
  }
  for (const Tensor& weight : checkpoint.derived) {
    const Tensor& codes = checkpoint.at(weight.derivation->inputs.front());
    if (weight.is_view() || weight.state != TensorState::undecodable || codes.metrics.empty()) continue;
    findings.add({.rule = rule_id::undecoded_scheme, .message = *weight.note, .tensors = {codes.name}});
  }
}

// The finding's own size is that of its worst tensor.
void set_sizes(Finding& finding, const std::string& tensor, Sizes sizes) {
  if (sizes.empty()) sizes = {{"size", 0}};
  if (sizes.size() == 1) finding.size = std::max(finding.size, sizes.begin()->second);
  finding.sizes_by_tensor[tensor] = std::move(sizes);
}

// Several findings of one cause in one tensor or file, such as two holes, each take the size of them all.
void add_up_sizes(std::vector<Finding>& findings) {
  std::map<std::array<std::string, 3>, double> totals;
  const auto total_of = [&](const Finding& finding, const std::string* tensor) -> double& {
    return totals[{finding.rule, finding.key, subject_of(finding.file, tensor)}];
  };
  for (const Finding& finding : findings) {
    if (finding.size <= 0) continue;
    if (finding.tensors.empty()) total_of(finding, nullptr) += finding.size;
    for (const std::string& tensor : finding.tensors) total_of(finding, &tensor) += finding.size;
  }
  for (Finding& finding : findings) {
    if (finding.size <= 0) continue;
    if (finding.tensors.empty()) finding.size = std::min(total_of(finding, nullptr), DBL_MAX);
    for (const std::string& tensor : finding.tensors) {
      const double total = std::min(total_of(finding, &tensor), DBL_MAX);
      if (total > finding.size) finding.sizes_by_tensor[tensor]["size"] = total;
    }
  }
}

struct Verdicts {
  RuleCoverage coverage;
  std::vector<Finding> findings;
};

// Finds the metadata for lack of which a rule could not judge the tensors that it was written for. That some parts of a
// pipeline lack a key is no such case, as long as another has it.
class Lack {
 public:
  void add(const Condition& condition, const Evaluation& evaluation) {
    std::vector<std::string> undefined = condition.undefined_metadata();
    fewest_ = std::min(fewest_, undefined.size());
    if (evaluation.needs_metadata && (needed_.empty() || undefined.size() < needed_.size()))
      needed_ = std::move(undefined);
  }

  [[nodiscard]] std::string described(const Metadata& metadata) const {
    if (needed_.empty() || needed_.size() > fewest_) return "";
    return fmt::format("'{}'{}", joined(needed_, "' or '"), metadata.hint(needed_.front()));
  }

 private:
  std::vector<std::string> needed_;
  std::size_t fewest_ = SIZE_MAX;
};

// A rule about values also judges the quantized weights, except those in whose parts it has found the fault.
bool is_judged(const Condition& condition, const Tensor& tensor, const std::set<std::size_t>& faulty_weights,
               std::size_t index) {
  if (!tensor.is_decoded()) return tensor.selected;
  return !tensor.metrics.empty() && !condition.used_metrics().empty() && !faulty_weights.contains(index);
}

// A rule about a detector's metrics takes its `match` from the detector.
bool is_beyond_its_detectors(const Condition& condition, const Tensor& tensor, const Checkpoint& checkpoint) {
  const auto asks = [&](const Metric* metric) { return asks_for(metric->match, tensor, checkpoint); };
  return !condition.whole_metrics().empty() && std::ranges::none_of(condition.whole_metrics(), asks);
}

// Tied tensors come last, and join their original's finding. Ignored tensors get findings of their own, so that they
// lend the others neither their message nor their severity.
Verdicts apply(const Config& config, Condition& condition, const Checkpoint& checkpoint, const TensorKinds& kinds,
               const Metadata& metadata) {
  const Rule& rule = condition.rule();
  Surroundings around{Peers(checkpoint), metadata};
  Lack lack;
  RuleCoverage coverage{.rule = rule.id, .is_added = rule.origin.is_users(), .is_users = rule.is_users};
  std::vector<Finding> findings;
  std::map<std::pair<std::size_t, bool>, std::size_t> finding_of;
  std::set<std::size_t> faulty_weights;
  bool has_had_a_metric = false;
  std::vector<std::optional<Terms>> terms_by_kind(kinds.count);
  for (const std::size_t i : kinds.tied_last) {
    const Tensor& tensor = checkpoint.at(i);
    std::optional<Terms>& terms = terms_by_kind[kinds.of_members[i]];
    if (!terms || terms->depend_on_name) terms = terms_of(rule, tensor);
    if (!terms->applies || !is_judged(condition, tensor, faulty_weights, i)) continue;
    Evaluation evaluation = condition.evaluate(tensor, *terms, around);
    if (evaluation.result != Evaluation::Result::fired && is_beyond_its_detectors(condition, tensor, checkpoint))
      continue;
    if (tensor.is_decoded() || rule.is_users) condition.load(tensor, around);
    // Not every analyzer measures decoded values.
    if (tensor.is_decoded() && condition.whole_metrics().empty() && condition.lacked_all_metrics()) continue;
    ++(evaluation.result == Evaluation::Result::not_evaluated ? coverage.not_evaluated : coverage.evaluated);
    if (rule.is_users && tensor.state != TensorState::lost) lack.add(condition, evaluation);
    if (rule.is_users && evaluation.result != Evaluation::Result::not_evaluated && !has_had_a_metric)
      has_had_a_metric = !condition.lacked_all_metrics();
    if (evaluation.result != Evaluation::Result::fired) continue;
    const std::size_t cause = rule.group ? no_tensor : checkpoint.untied(i);
    Finding finding{.rule = rule.id,
                    .message = std::move(evaluation.message),
                    .element = evaluation.element,
                    .severity = evaluation.severity};
    faulty_weights.insert(tensor.part_of);
    if (finding.element != unknown)
      finding.regions = {{i, tensor.name, tensor.shape, unknown, finding.element, finding.element + 1}};
    set_sizes(finding, tensor.name, evaluation.sizes);
    const auto [entry, is_new] =
        finding_of.try_emplace({cause, is_ignored(config, finding, &tensor.name)}, findings.size());
    if (is_new) findings.push_back(std::move(finding));
    Finding& shared = findings[entry->second];
    shared.tensors.push_back(tensor.name);
    set_sizes(shared, tensor.name, std::move(evaluation.sizes));
    shared.severity = std::max(shared.severity, evaluation.severity);
  }
  if (findings.empty()) coverage.lacking = lack.described(metadata);
  // `is_float && x > 1` is false of integers, which hides that x was never defined.
  if (rule.is_users && (!has_had_a_metric || !coverage.lacking.empty()) && findings.empty() &&
      coverage.not_evaluated > 0)
    coverage.not_evaluated += std::exchange(coverage.evaluated, 0);
  return {std::move(coverage), std::move(findings)};
}

// Rules would read one thing by this name where their authors meant the other.
Error name_is_taken(const Metric& metric, std::string_view owner) {
  return plugin_error(fmt::format("the detector '{}' declares the metric '{}', and that name belongs to {}. Rename it.",
                                  metric.analyzer, metric.name, owner));
}

void add_new(std::vector<Metric> metrics, std::vector<Metric>& known) {
  for (Metric& metric : metrics) {
    const std::optional<std::size_t> same = position_of(known, metric.name);
    if (same && known[*same].is_of_whole_tensors())
      throw name_is_taken(known[*same], fmt::format("'{}'", metric.analyzer));
    if (!same) known.push_back(std::move(metric));
  }
}

// A shard that yields nothing leaves no tensor to be counted as lost.
bool has_lost_file(const Config& config, const Checkpoint& checkpoint) {
  std::set<std::string_view> lost;
  for (const Finding& finding : checkpoint.findings) {
    const Rule* rule = config.find_rule(finding.rule);
    if (finding.tensors.empty() && rule != nullptr && rule->means_loss) lost.insert(finding.file);
  }
  for (auto tensor = checkpoint.tensors.begin(); tensor != checkpoint.tensors.end() && !lost.empty(); ++tensor) {
    for (const Storage* storage : tensor->storages()) lost.erase(storage->declared().source->name());
  }
  return !lost.empty();
}

// A config can silence a finding about lost data, but it cannot make that data checked.
void note_silenced_losses(Checkpoint& checkpoint, bool lacks_a_file) {
  if (contains(checkpoint.findings, Severity::error, &Finding::severity)) return;
  const auto lost = std::ranges::count_if(
      checkpoint.tensors, [](const Tensor& tensor) { return tensor.selected && tensor.state == TensorState::lost; });
  const bool is_explained = !checkpoint.tensors.empty() || checkpoint.is_side || !checkpoint.failures.empty();
  if (lost == 0 && !lacks_a_file && is_explained) return;
  checkpoint.add_failure(unsupported(fmt::format(
      "{}: {} could not be read, and the config makes no error of that. Use --exclude for tensors that need no check.",
      checkpoint.target, lost > 0 ? counted(lost, "tensor") : "weights")));
}

}  // namespace

Judge::Judge(const Config& config, std::vector<Metric> metrics, const Registry& registry, std::string_view command,
             unsigned workers)
    : config_(config), workers_(workers), metrics_(std::move(metrics)), single_metric_count_(metrics_.size()) {
  for (const Metric& metric : metrics_) {
    if (metric.is_of_whole_tensors() && is_reserved_name(metric.name)) throw name_is_taken(metric, "the rule language");
  }
  for (const AnalyzerOffer* offer : registry.analyzers()) {
    if (takes_pairs(*offer)) add_new(metrics_of(offer->table), metrics_);
  }
  for (const CommandOffer* offer : registry.commands()) {
    add_new(metrics_of(offer->table), metrics_);
    if (offer->table.id == command) expect_pair_metrics(metrics_of(offer->table));
  }
  for (const Rule& rule : config.rules) {
    const bool applies = command.empty() || rule.commands.empty() || contains(rule.commands, command);
    const std::optional<Text>& expression = rule.when ? rule.when : rule.size;
    if (!expression || (!applies && !expression->origin.is_users())) continue;
    auto condition = std::make_unique<Condition>(rule, metrics_, registry);
    const std::vector<std::size_t>& used = condition->used_metrics();
    const bool is_about_pairs = std::ranges::any_of(used, [&](std::size_t i) { return i >= single_metric_count_; });
    if (!rule.enabled || !applies) continue;
    (!rule.when ? measures_ : is_about_pairs ? pair_conditions_ : conditions_).push_back(std::move(condition));
  }
  if (!contains(config.commands_without_models, command)) requirements_ = config.required;
  watch_globs();
}

bool Judge::pairs_need_analysis() const {
  return std::ranges::any_of(pair_conditions_, [&](const auto& condition) {
    return std::ranges::min(condition->used_metrics()) < single_metric_count_;
  });
}

void Judge::judge(Checkpoint& checkpoint, bool is_subject, std::span<const std::string> other_names) {
  report_undecodable(checkpoint, workers_);
  const bool lacks_a_file = has_lost_file(config_, checkpoint);
  if (is_subject && !requirements_.empty() && !checkpoint.is_side && !lacks_a_file)
    report_required(config_, other_names, checkpoint);
  apply_all(conditions_, checkpoint, nullptr);
  note_silenced_losses(checkpoint, lacks_a_file);
  show_whole_metrics_on_codes(checkpoint, metrics_);
}

// A plugin gives one size for all tensors of a finding. Its rule's `size` gives each tensor its own.
void Judge::measure_reported(Checkpoint& checkpoint, const Metadata& metadata) {
  std::unordered_map<std::string_view, const Tensor*> by_name;
  Surroundings around{Peers(checkpoint), metadata};
  for (const auto& measure : measures_) {
    for (Finding& finding : checkpoint.findings) {
      if (finding.rule != measure->rule().id) continue;
      if (by_name.empty()) {
        for (const Tensor& tensor : checkpoint.tensors) by_name.emplace(tensor.name, &tensor);
      }
      for (const std::string& name : finding.tensors) {
        const auto tensor = by_name.find(name);
        Sizes sizes = tensor != by_name.end() ? measure->measure(*tensor->second, around) : Sizes();
        if (!sizes.empty()) finding.sizes_by_tensor[name] = std::move(sizes);
      }
    }
  }
}

void Judge::apply_all(Conditions& conditions, Checkpoint& checkpoint, const Checkpoint* other) {
  const bool uses_metadata = std::ranges::any_of(conditions, &Condition::uses_metadata) ||
                             std::ranges::any_of(measures_, &Condition::uses_metadata);
  const Metadata metadata = uses_metadata ? Metadata(other != nullptr ? *other : checkpoint) : Metadata();
  std::vector<Finding>& findings = checkpoint.findings;
  std::erase_if(findings, [&](const Finding& finding) {
    const Rule* rule = config_.find_rule(finding.rule);
    return rule != nullptr && !rule->enabled;
  });
  for (Finding& finding : findings) {
    if (const Rule* rule = config_.find_rule(finding.rule)) finding.severity = rule->severity;
  }

  add_up_sizes(findings);
  measure_reported(checkpoint, metadata);
  std::erase_if(unmatched_globs_,
                [&](const WatchedGlob& watched) { return matches_a_tensor(*watched.glob, checkpoint); });

  const TensorKinds kinds(checkpoint);
  std::vector<Verdicts> by_rule(conditions.size());
  // The last rules compare with peers and take the longest, so they start first.
  parallel_for(conditions.size(), threads_for(checkpoint.tensors.size(), workers_), [&](std::size_t turn) {
    const std::size_t i = conditions.size() - 1 - turn;
    throw_if_cancelled();
    by_rule[i] = apply(config_, *conditions[i], checkpoint, kinds, metadata);
  });
  for (Verdicts& verdicts : by_rule) {
    checkpoint.rule_coverage.push_back(std::move(verdicts.coverage));
    std::ranges::move(verdicts.findings, std::back_inserter(findings));
  }
  const std::vector<Finding> none;
  drop_consequences(config_, checkpoint, other != nullptr ? other->findings : none);
  checkpoint.findings_ignored = drop_ignored(config_, findings);

  locate_findings(checkpoint);
  for (Finding& finding : findings) {
    const Rule* rule = config_.find_rule(finding.rule);
    if (rule == nullptr) continue;
    if (finding.advice.empty()) finding.advice = rule->advice;
    finding.means_loss = rule->means_loss;
  }
  sort_by_severity(findings);
}

void sort_by_severity(std::vector<Finding>& findings) {
  std::ranges::stable_sort(findings, std::greater(), &Finding::severity);
}

}  // namespace lens::core
