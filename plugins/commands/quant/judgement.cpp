#include "steps.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <lens/text.hpp>
#include <lens/vocabulary/tags.hpp>

namespace lens::quant {
namespace {

bool gains_infinity(const Entry& entry) {
  if (!entry.is_measured() || entry.may_be_infinite) return false;
  return std::isinf(entry.result->worst.other.real) && !std::isinf(entry.result->worst.base.real);
}

void add_findings(const Inputs& inputs, const Outcome& outcome, const Comparison& comparison) {
  const auto add = [&](Finding finding, auto test) {
    for (const Entry& entry : outcome.entries) {
      if (!test(entry)) continue;
      finding.tensors.push_back(entry.name());
      if (finding.rule != rule_id::non_finite) continue;
      finding.size += static_cast<double>(entry.result->element_count - entry.result->sums.count);
    }
    if (!finding.tensors.empty()) comparison.add(finding);
  };
  const auto base_has_nan = [](const Entry& e) { return e.is_measured() && e.result->base.nan_count > 0; };
  const std::string& base = outcome.base_name;
  constexpr const char* advice = "Run `lens analyze` on it to find the scale or value at fault, and quantize again.";
  add({.rule = rule_id::non_finite, .message = "NaN in the base, " + base, .file = base, .key = "base"},
      [&](const Entry& e) { return base_has_nan(e) && !e.may_be_nan; });
  add({.rule = rule_id::non_finite,
       .message = "decoded values are NaN, where the base has none",
       .advice = advice,
       .key = "other"},
      [&](const Entry& e) { return e.result && e.result->other.nan_count > 0 && !base_has_nan(e) && !e.may_be_nan; });
  add({.rule = rule_id::non_finite,
       .message = "decoded values are infinite, where the base's are finite",
       .advice = advice,
       .key = "infinity"},
      gains_infinity);

  // A file that could not be listed has a finding of its own, and nobody knows which tensors it lacks.
  if (inputs.other.tensor_count() == 0) return;
  add({"weight-removed", "only in the base, " + outcome.base_name},
      [](const Entry& e) { return e.status == Status::removed && e.is_parameter() && e.tied_to.empty(); });
  add({"weight-reshaped", "its shape is not the base's, nor that transposed or padded"}, [](const Entry& e) {
    return e.fit == Fit::none && !e.base->is_lost && !e.other->is_lost && !e.other->is_undecodable &&
           !e.base->is_undecodable && !e.has_unknown_scheme();
  });
  if (outcome.rescaling == Rescaling::rotated && !outcome.is_headers_only) {
    add({"rotated-weights", "the config declares rotations, so the distance from the base was not judged"},
        [](const Entry& e) { return e.status == Status::quantized; });
  }
  if (outcome.rescaling != Rescaling::inferred) return;
  add({"rescaled-weights", "norms changed together with the weights beside them, as AWQ and SmoothQuant do it"},
      [](const Entry& e) { return e.bucket == bucket::norm_scale && e.is_altered(); });
}

void refuse_unknown_schemes(const Session& session, const Outcome& outcome) {
  const auto first = std::ranges::find_if(outcome.entries, &Entry::has_unknown_scheme);
  if (first == outcome.entries.end() || outcome.is_headers_only) return;
  const auto count = static_cast<std::uint64_t>(std::ranges::count_if(outcome.entries, &Entry::has_unknown_scheme));
  session.add_failure(unsupported(fmt::format(
      "{}: no plugin knows the scheme of {} stored as integers, such as '{}'. Add one with --plugin-dir, or leave "
      "them out with --exclude",
      outcome.other_name, counted(count, "weight"), first->name())));
}

void refuse_unjudged(const Inputs& inputs, const Outcome& outcome) {
  const auto is_compared = [&](const Entry& e) { return outcome.is_headers_only ? e.is_paired() : e.is_measured(); };
  if (std::ranges::none_of(outcome.entries, &Entry::has_unknown_scheme) &&
      std::ranges::none_of(outcome.entries, is_compared)) {
    inputs.prevent_pass(
        fmt::format("no selected tensor is in both {} and {}, so nothing was compared. Check the operands, "
                    "and map other names under `quant: rename:`",
                    outcome.base_name, outcome.other_name));
  } else if (outcome.rescaling == Rescaling::rotated && !outcome.is_headers_only) {
    inputs.prevent_pass(outcome.other_name +
                        ": its weights were rotated, so they cannot be judged against the base's. "
                        "Compare the outputs with `lens logits`");
  }
}

}  // namespace

void judge(const Inputs& inputs, const Outcome& outcome, const Measurement& measurement) {
  set_metrics(outcome, measurement);
  add_findings(inputs, outcome, measurement.comparison);
  refuse_unknown_schemes(inputs.session, outcome);
  measurement.comparison.judge();
  refuse_unjudged(inputs, outcome);
}

}  // namespace lens::quant
