#include "findings.hpp"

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

// In the order of `Cause`.
constexpr std::array<Headline, cause_names.size()> headlines{{
    {"tensor-cast", "the same values, rounded to another dtype by more than the tolerance"},
    {"tensor-transposed", "the same values, with the axes in another order"},
    {"rotary-order", "the same values, with each head in the other rotary order"},
    {"tensor-offset", "a constant was added to every value"},
    {"tensor-scaled", "every value was multiplied by a constant"},
    {"tensor-renamed", "the same content under another name"},
    {"tensor-swapped", "renamed, and its values are under the name that belongs to another tensor"},
}};

std::uint64_t nans_in(const std::optional<Operand>& operand) { return operand ? operand->nan_count : 0; }
bool holds_nan(const std::optional<Operand>& operand) { return nans_in(operand) > 0; }

// Any other shape is another change, which a baseline has not seen.
std::string changes_of_shape(const Group& reshaped) {
  std::set<std::string> changes;
  for (const Entry* entry : reshaped) changes.insert(bracketed(entry->base->shape) + bracketed(entry->other->shape));
  return std::accumulate(changes.begin(), changes.end(), std::string());
}

class Collector {
 public:
  explicit Collector(const Outcome& outcome) : outcome_(outcome) {}

  template <class Predicate>
  void add(const std::string& rule, const std::string& message, Predicate applies) {
    add({.rule = rule, .message = message}, applies);
  }

  template <class Predicate>
  void add(Finding finding, Predicate applies) {
    add_group(std::move(finding), outcome_.where(applies));
  }

  std::vector<Finding> take() { return std::move(findings_); }

 private:
  void add_group(Finding finding, const Group& group) {
    if (group.empty()) return;
    for (const Entry* entry : group) {
      finding.tensors.push_back(entry->name());
      if (finding.rule == rule_id::non_finite)
        finding.size += static_cast<double>(nans_in(entry->base) + nans_in(entry->other));
    }

    const auto& result = group.front()->result;
    if (result && finding.rule == rule_id::non_finite) {
      finding.element = std::min(result->base.first_nan, result->other.first_nan);
    } else if (result && group.size() == 1) {
      finding.element = result->first.index;  // among many tensors it would be no lead
    }
    findings_.push_back(std::move(finding));
  }

  const Outcome& outcome_;
  std::vector<Finding> findings_;
};

}  // namespace

std::vector<Finding> findings_of(const Outcome& outcome) {
  Collector findings(outcome);
  const std::string& base = outcome.base_name;
  const std::string& other = outcome.other_name;
  findings.add({.rule = rule_id::non_finite, .message = "NaN in both checkpoints", .key = "both"},
               [](const Entry& e) { return holds_nan(e.base) && holds_nan(e.other) && !e.may_be_nan; });
  findings.add({.rule = rule_id::non_finite, .message = "NaN in the base, " + base, .file = base, .key = "base"},
               [](const Entry& e) { return holds_nan(e.base) && !holds_nan(e.other); });
  findings.add(
      {.rule = rule_id::non_finite, .message = "NaN in " + other + ", where the base has none", .key = "other"},
      [](const Entry& e) { return !holds_nan(e.base) && holds_nan(e.other); });
  findings.add({.rule = rule_id::non_finite,
                .message = "values beyond the range of the narrower dtype became infinite in the cast",
                .key = "overflow"},
               [](const Entry& e) { return e.explanation && e.explanation->overflows && !e.may_be_infinite; });

  const auto unexplained = [](Status status) {
    return [status](const Entry& entry) { return entry.status == status && !entry.explanation; };
  };
  // No distance measures an infinity, so a baseline has to know it by its key.
  for (const bool is_infinite : {false, true}) {
    findings.add(
        {.rule = "tensor-changed",
         .message = is_infinite ? "values are infinite on one side only" : "values differ by more than the tolerance",
         .key = is_infinite ? "infinity" : ""},
        [&](const Entry& e) { return unexplained(Status::changed)(e) && has_lone_infinity(*e.result) == is_infinite; });
  }
  findings.add({.rule = "tensor-reshaped",
                .message = "the shape differs from the base's",
                .key = changes_of_shape(outcome.where(unexplained(Status::reshaped)))},
               unexplained(Status::reshaped));
  findings.add("tensor-removed", "only in the base, " + base, unexplained(Status::removed));
  findings.add("tensor-added", "not in the base, " + base, unexplained(Status::added));

  for (std::size_t i = 0; i < headlines.size(); ++i) {
    const auto cause = static_cast<Cause>(i);
    if (outcome.allowed.contains(cause)) continue;
    findings.add(headlines[i].rule, headlines[i].message,
                 [cause](const Entry& entry) { return entry.has_cause(cause) && entry.status != Status::close; });
  }
  if (outcome.is_headers_only && !outcome.allowed.contains(Cause::cast)) {
    findings.add("dtype-changed", "the dtype differs from the base's; no values were read",
                 [](const Entry& entry) { return entry.changes_dtype(); });
  }
  return findings.take();
}

}  // namespace lens::diff
