#include "steps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include <lens/text.hpp>

namespace lens::diff {
namespace {

struct Headline {
  const char* rule;
  const char* message;
};

constexpr const char* merge_rule = "merge-mismatch";

// In the order of `Cause`.
constexpr std::array<Headline, cause_names.size()> headlines{{
    {"tensor-cast", "the same values, rounded to another dtype by more than the tolerance"},
    {"tensor-transposed", "the same values, with the axes in another order"},
    {"rotary-order", "the same values, with each head in the other rotary order"},
    {"tensor-offset", "a constant was added to every value"},
    {"tensor-scaled", "every value was multiplied by a constant"},
    {"tensor-renamed", "the same content under another name"},
    {"tensor-swapped", "its values belong to another tensor"},
    {"tensor-permuted", "the same rows or columns, in another order"},
    {merge_rule, "never merged"},
    {merge_rule, "merged twice"},
    {merge_rule, "merged with another scale"},
    {merge_rule, "merged as plain LoRA, without DoRA's magnitudes"},
    {merge_rule, "merged with the update transposed"},
    {merge_rule, "merged with another adapter, or made from another base"},
    {merge_rule, "made from another base"},
    {merge_rule, "rounded to 16 bits on the way, which its own dtype does not explain"},
}};

std::uint64_t nans_in(const std::optional<Operand>& operand) { return operand ? operand->nan_count : 0; }
bool holds_nan(const std::optional<Operand>& operand) { return nans_in(operand) > 0; }

// Any other shape is another change, which a baseline has not seen.
std::string changes_of_shape(const Group& reshaped) {
  std::set<std::string> changes;
  for (const Entry* entry : reshaped) changes.insert(bracketed(entry->base->shape) + bracketed(entry->other->shape));
  return std::accumulate(changes.begin(), changes.end(), std::string());
}

// `group` is not empty.
Finding about(const Group& group, Finding finding) {
  const bool is_non_finite = finding.rule == rule_id::non_finite;
  for (const Entry* entry : group) {
    finding.tensors.push_back(entry->name());
    if (is_non_finite) finding.size += static_cast<double>(nans_in(entry->base) + nans_in(entry->other));
  }
  const auto& result = group.front()->result;
  if (result && is_non_finite) {
    finding.element = std::min(result->base.first_nan, result->other.first_nan);
  } else if (result && group.size() == 1) {
    finding.element = result->first.index;  // among many tensors it would be no lead
  }
  return finding;
}

Finding about(const ConfigDifference& config) {
  constexpr std::size_t max_named = 40;
  Finding finding{.rule = "config-changed", .message = "", .file = config.file, .key = config.name};
  std::vector<std::string> changes;
  for (const auto& [key, base, other, fingerprint] : config.changes) {
    changes.push_back(base == other ? key + " differs" : key + " went from " + base + " to " + other);
    finding.key += ' ' + key + '=' + std::to_string(fingerprint);
  }
  finding.message = joined_up_to(changes, max_named);
  return finding;
}

void add_findings_of_merge(const Outcome& outcome, std::vector<Finding>& findings) {
  // Rounding to BF16 keeps half of an update that is a thousandth of the weights, which is a usual merge.
  constexpr double least_kept_share = 0.2;
  const Group adapted = outcome.where([](const Entry& e) { return e.update && e.status == Status::close; });
  const bool has_mismatch = !outcome.where([](const Entry& e) { return e.update && e.differs(); }).empty();
  if (adapted.empty() || has_mismatch) return;
  if (const auto share = kept_share(adapted); share && *share < least_kept_share) {
    const std::string message = fmt::format("rounding to {} swallowed the update: {:.0f}% of it is there",
                                            adapted.front()->other->dtype_name, 100 * *share);
    findings.push_back(
        about(adapted, {.rule = merge_rule,
                        .message = message,
                        .advice = "Merge and save in F32 or F16, or serve the base with the adapter unmerged.",
                        .key = "swallowed"}));
  } else if (!share && std::ranges::all_of(adapted, [](const Entry* e) { return e->update->is_empty; })) {
    findings.push_back(about(adapted, {"empty-merge", "the adapter's update is zero, so no merge can be seen"}));
  }
}

}  // namespace

std::vector<Finding> findings_of(const Outcome& outcome) {
  std::vector<Finding> findings;
  const auto add = [&](Finding finding, auto applies) {
    if (const Group group = outcome.where(applies); !group.empty())
      findings.push_back(about(group, std::move(finding)));
  };
  const std::string& base = outcome.base_name;
  const std::string& other = outcome.other_name;
  add({.rule = rule_id::non_finite, .message = "NaN in both checkpoints", .key = "both"},
      [](const Entry& e) { return holds_nan(e.base) && holds_nan(e.other) && !e.may_be_nan; });
  add({.rule = rule_id::non_finite, .message = "NaN in the base, " + base, .file = base, .key = "base"},
      [](const Entry& e) { return holds_nan(e.base) && !holds_nan(e.other); });
  add({.rule = rule_id::non_finite, .message = "NaN in " + other + ", where the base has none", .key = "other"},
      [](const Entry& e) { return !holds_nan(e.base) && holds_nan(e.other); });
  add({.rule = rule_id::non_finite,
       .message = "values beyond the range of the narrower dtype became infinite in the cast",
       .key = "overflow"},
      [](const Entry& e) { return e.explanation && e.explanation->overflows && !e.may_be_infinite; });

  // No distance measures an infinity, so a baseline has to know it by its key.
  for (const bool is_infinite : {false, true}) {
    add({.rule = "tensor-changed",
         .message = is_infinite     ? "values are infinite on one side only"
                    : outcome.merge ? "values differ from the base plus the adapter"
                                    : "values differ by more than the tolerance",
         .advice = outcome.merge
                       ? "Start with the largest change. If only a few values differ, suspect damage, and merge again."
                       : "",
         .key = is_infinite ? "infinity" : ""},
        [&](const Entry& e) {
          return e.is_unexplained(Status::changed) && has_lone_infinity(*e.result) == is_infinite;
        });
  }
  add({.rule = "tensor-reshaped",
       .message = "the shape differs from the base's",
       .key = changes_of_shape(outcome.where(unexplained(Status::reshaped)))},
      unexplained(Status::reshaped));
  add({"tensor-removed", "only in the base, " + base}, unexplained(Status::removed));
  add({"tensor-added", "not in the base, " + base}, unexplained(Status::added));

  for (std::size_t i = 0; i < headlines.size(); ++i) {
    const auto cause = static_cast<Cause>(i);
    if (outcome.allowed.contains(cause)) continue;
    const Group group =
        outcome.where([cause](const Entry& e) { return e.has_cause(cause) && e.status != Status::close; });
    if (group.empty()) continue;
    Finding finding{headlines[i].rule, headlines[i].message};
    if (cause >= first_merge_cause) finding.key = name_of(cause);
    if (cause == Cause::other_scale) finding.message = describe_explanation(*group.front());
    findings.push_back(about(group, std::move(finding)));
  }
  if (outcome.merge) add_findings_of_merge(outcome, findings);
  if (outcome.is_headers_only && !outcome.allowed.contains(Cause::cast)) {
    add({"dtype-changed", "the dtype differs from the base's; no values were read"},
        [](const Entry& entry) { return entry.changes_dtype(); });
  }
  for (const ConfigDifference& config : outcome.configs) {
    if (!config.changes.empty()) findings.push_back(about(config));
  }
  return findings;
}

}  // namespace lens::diff
