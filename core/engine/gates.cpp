#include "engine/gates.hpp"

namespace lens::core {
namespace {

// The checkpoints that get one verdict: a target of `analyze`, or all inputs of another command.
using Scope = std::span<Checkpoint>;

bool has_error(const Checkpoint& checkpoint) { return count_findings(checkpoint, Severity::error) > 0; }

bool has_failed_detector(const Checkpoint& checkpoint) {
  return contains(checkpoint.detector_coverage, true, &DetectorCoverage::has_failed);
}

// Then the names that a glob was meant for may be gone, which the finding explains better.
bool lacks_names(const Checkpoint& checkpoint) {
  const auto is_loss = [](const Finding& finding) { return finding.severity == Severity::error && finding.means_loss; };
  return (checkpoint.tensors.empty() && has_error(checkpoint)) || std::ranges::any_of(checkpoint.findings, is_loss);
}

bool is_dead(const Glob& glob, Scope scope) {
  return std::ranges::none_of(scope, [&](const Checkpoint& checkpoint) {
    return lacks_names(checkpoint) || matches_a_tensor(glob, checkpoint);
  });
}

// Empty if it judged something, or if damage that is reported kept it from that.
std::string why_idle(const Rule& rule, Scope scope, bool headers_only, bool may_lack_pairs) {
  RuleCoverage total{rule.id};
  bool was_applied = false;
  for (const Checkpoint& checkpoint : scope) {
    for (const RuleCoverage& coverage : checkpoint.rule_coverage) {
      if (coverage.rule != rule.id) continue;
      was_applied = true;
      if (total.lacking.empty()) total.lacking = coverage.lacking;
      total.evaluated += coverage.evaluated;
      total.not_evaluated += coverage.not_evaluated;
    }
  }
  if (total.evaluated > 0 || std::ranges::any_of(scope, lacks_names) || std::ranges::any_of(scope, has_failed_detector))
    return "";
  if (!was_applied && may_lack_pairs) return "";
  if (!was_applied) return "it needs metrics of a pair of tensors, and none were compared. Check its 'commands'";
  if (total.not_evaluated == 0 && rule.match.empty() && rule.except.empty() && !scope.back().detector_coverage.empty())
    return "its detector was given no tensor. Check the detector's 'match', and that those tensors are selected and "
           "can be decoded";
  if (total.not_evaluated == 0) return "it matches none of the selected tensors. Check its 'match' against `lens tree`";
  if (!total.lacking.empty())
    return "its metadata has no number " + total.lacking + ". Correct the name, use fallback()";
  if (headers_only) return "it needs values, which this run did not read. Read the weights";
  if (std::ranges::any_of(scope, has_error)) return "";
  return "its condition was undefined on every tensor that it matches. Check its metrics or use fallback()";
}

void check_scope(Scope scope, bool headers_only, const Judge& judge, const Selection& selection,
                 bool may_lack_pairs = false) {
  const std::string subject = scope.size() == 1 ? scope.front().target : "these checkpoints";
  for (const Rule* rule : judge.due_rules()) {
    const std::string cause = why_idle(*rule, scope, headers_only, may_lack_pairs);
    if (cause.empty()) continue;
    const Origin& origin =
        rule->match.empty() || !rule->match.front().origin.is_users() ? rule->when->origin : rule->match.front().origin;
    scope.back().add_failure(
        origin.error(fmt::format("it judged nothing in {}: {}, or give it 'optional: true'.", subject, cause)));
  }
  for (const auto& [glob, origin] : judge.requirements()) {
    if (!std::ranges::all_of(scope, &Checkpoint::is_side) || !is_dead(glob, scope)) continue;
    scope.back().add_failure(origin.error(fmt::format(
        "'{}' is required, and there is no model in {}. Name the model, or its folder.", glob.pattern(), subject)));
  }
  for (const Glob& glob : selection.include) {
    if (!is_dead(glob, scope)) continue;
    scope.back().add_failure(usage_error(
        fmt::format("--include '{}' matches no tensor of {}. `lens tree` shows the names; in a glob, * stops at a dot "
                    "and ** does not.",
                    glob.pattern(), subject)));
  }
}

void note_unmatched_detectors(Report& report) {
  std::map<std::string, std::size_t> matched;
  for (const Checkpoint& checkpoint : report.checkpoints) {
    for (const DetectorCoverage& coverage : checkpoint.detector_coverage) matched[coverage.id] += coverage.matched;
  }
  for (const auto& [detector, count] : matched) {
    if (count > 0) continue;
    report.notes.push_back(
        fmt::format("the detector '{}' matches no tensor. `lens tree` shows the names; in a glob, * stops at a dot and "
                    "** does not.",
                    detector));
  }
}

}  // namespace

std::vector<std::string> idle_detectors(const Config& config, const Judge& judge, const Report* report) {
  std::vector<std::string> notes;
  if (!config.detectors || (report != nullptr && report->status() == Status::incomplete)) return notes;
  const auto was_given_to_them = [](const Checkpoint& checkpoint) { return !checkpoint.detector_coverage.empty(); };
  if (report != nullptr && std::ranges::none_of(report->checkpoints, was_given_to_them))
    return {"--detector had no effect, since this run analyzed no tensor. `lens analyze` does."};
  for (const AnalyzerOffer& detector : config.detectors->offers()) {
    if (judge.uses(detector.table.id)) continue;
    notes.push_back(fmt::format(
        "no rule reads a metric of the detector '{}', so it decides nothing. Write one, and give it with --config.",
        detector.table.id));
  }
  return notes;
}

void check_own_gates(Checkpoint& checkpoint, bool headers_only, const Judge& judge, const Selection& selection) {
  if (!checkpoint.is_side) check_scope({&checkpoint, 1}, headers_only, judge, selection, true);
}

void check_gates(Report& report, const Judge& judge, const Selection& selection) {
  std::vector<Checkpoint>& all = report.checkpoints;
  if (all.empty()) return;
  if (report.command == analyze_command_id) {
    // Rules are written for models, so a side file that is checked along with one owes them nothing.
    const bool has_model = !std::ranges::all_of(all, &Checkpoint::is_side);
    for (Checkpoint& checkpoint : all) {
      if (!checkpoint.is_unopened && (!checkpoint.is_side || !has_model))
        check_scope({&checkpoint, 1}, report.headers_only, judge, selection);
    }
  } else if (report.failures.empty()) {
    check_scope(all, report.headers_only, judge, selection);
  }
  if (!report.failures.empty() || std::ranges::any_of(all, lacks_names)) return;
  report.notes = judge.dead_globs();
  note_unmatched_detectors(report);
  for (const Glob& glob : selection.exclude) {
    if (is_dead(glob, all))
      report.notes.push_back(fmt::format("--exclude '{}' matches no tensor, so it has no effect.", glob.pattern()));
  }
}

}  // namespace lens::core
