#include "judgement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <lens/vocabulary/tags.hpp>
#include <map>

#include <lens/text.hpp>

#include "cost.hpp"
#include "lib/alignment/nothing_compared.hpp"
#include "rescaling.hpp"

namespace lens::quant {
namespace {

constexpr std::size_t fewest_peers = 2;

// The SQNR of the quantized weights that have the same key.
class Peers {
 public:
  Peers(const std::vector<Entry>& entries, bool by_role) : by_role_(by_role) {
    for (const Entry& entry : entries) {
      if (const auto sqnr = entry.sqnr_db(); sqnr && entry.status == Status::quantized)
        groups_[key_of(entry)].push_back(*sqnr);
    }
    for (auto& [key, values] : groups_) std::ranges::sort(values);
  }

  // Without the entry itself. Of two middle values, the lower.
  [[nodiscard]] double median_beside(const Entry& entry) const {
    const auto own = entry.sqnr_db();
    if (!own || entry.status != Status::quantized) return NAN;
    const std::vector<double>& values = groups_.at(key_of(entry));
    if (values.size() <= fewest_peers) return NAN;
    const std::size_t middle = (values.size() - 2) / 2;
    return values[middle] < *own ? values[middle] : values[middle + 1];
  }

 private:
  [[nodiscard]] std::string key_of(const Entry& entry) const {
    return entry.other.value().scheme + (by_role_ ? " " + entry.role : "");
  }

  bool by_role_;
  std::map<std::string, std::vector<double>> groups_;
};

// The median of what the quantized weights lose beyond plain rounding.
double typical_excess_db(const std::vector<Entry>& entries) {
  std::vector<double> excesses;
  for (const Entry& entry : entries) {
    if (entry.status != Status::quantized || !entry.sqnr_db()) continue;
    if (const auto expected = expected_sqnr_db(*entry.other, *entry.result))
      excesses.push_back(*expected - *entry.sqnr_db());
  }
  std::ranges::sort(excesses);
  return excesses.empty() ? NAN : excesses[(excesses.size() - 1) / 2];
}

void set_metrics(const Outcome& outcome, const Measurement& measurement) {
  const Peers roles(outcome.entries, true);
  const Peers schemes(outcome.entries, false);
  const Factors factors(outcome);
  const double typical_excess = typical_excess_db(outcome.entries);
  for (std::size_t pair = 0; pair < measurement.pairs.size(); ++pair) {
    const Entry& entry = *measurement.pairs[pair];
    if (!entry.is_measured()) continue;
    const auto set = [&](const char* name, double value) { measurement.comparison.set_metric(pair, name, value); };
    set("is_quantized", entry.status == Status::quantized ? 1 : 0);
    set("is_altered", entry.is_altered() ? 1 : 0);
    set("is_rescaled", factors.may_have_moved(entry) ? 1 : 0);
    set("is_rotated", outcome.rescaling == Rescaling::rotated ? 1 : 0);
    set("peer_sqnr_db", roles.median_beside(entry));
    set("scheme_sqnr_db", schemes.median_beside(entry));
    set("expected_sqnr_db", expected_sqnr_db(*entry.other, *entry.result).value_or(NAN));
    set("typical_excess_db", typical_excess);
    set("factor_share", factor_share(entry.result->sums));
    set("offset_share", offset_share(entry.result->sums));
    set("layer_gain", factors.layer_gain(entry).value_or(NAN));
  }
}

template <class Test>
std::vector<std::string> names_where(const Outcome& outcome, Test test) {
  std::vector<std::string> names;
  for (const Entry& entry : outcome.entries) {
    if (test(entry)) names.push_back(entry.name());
  }
  return names;
}

bool gains_infinity(const Entry& entry) {
  if (!entry.is_measured() || entry.may_be_infinite) return false;
  return std::isinf(entry.result->worst.other.real) && !std::isinf(entry.result->worst.base.real);
}

void add_non_finite(const Outcome& outcome, const Comparison& comparison) {
  const auto add = [&](Finding finding, auto test) {
    for (const Entry& entry : outcome.entries) {
      if (!test(entry)) continue;
      finding.tensors.push_back(entry.name());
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
}

void add_findings(const Inputs& inputs, const Outcome& outcome, const Comparison& comparison) {
  const auto add = [&](const char* rule, std::string message, auto test) {
    const Finding finding{.rule = rule, .message = std::move(message), .tensors = names_where(outcome, test)};
    if (!finding.tensors.empty()) comparison.add(finding);
  };
  add_non_finite(outcome, comparison);

  // A file that could not be listed has a finding of its own, and nobody knows which tensors it lacks.
  if (inputs.other.tensor_count() == 0) return;
  add("weight-removed", "only in the base, " + outcome.base_name,
      [](const Entry& e) { return e.status == Status::removed && e.is_parameter() && e.tied_to.empty(); });
  add("weight-reshaped", "its shape is not the base's, nor that transposed or padded", [](const Entry& e) {
    return e.fit == Fit::none && !e.base->is_lost && !e.other->is_lost && !e.other->is_undecodable &&
           !e.base->is_undecodable && !e.has_unknown_scheme();
  });
  if (outcome.rescaling == Rescaling::rotated && !outcome.is_headers_only) {
    add("rotated-weights", "the config declares rotations, so the distance from the base was not judged",
        [](const Entry& e) { return e.status == Status::quantized; });
  }
  if (outcome.rescaling != Rescaling::inferred) return;
  add("rescaled-weights", "norms changed together with the weights beside them, as AWQ and SmoothQuant do it",
      [](const Entry& e) { return e.bucket == bucket::norm_scale && e.is_altered(); });
}

void refuse_unknown_schemes(const Session& session, const Outcome& outcome) {
  const std::vector<std::string> names = names_where(outcome, [](const Entry& e) { return e.has_unknown_scheme(); });
  if (names.empty() || outcome.is_headers_only) return;
  session.add_failure(unsupported(fmt::format(
      "{}: no plugin knows the scheme of {} stored as integers, such as '{}'. Add one with --plugin-dir, or leave "
      "them out with --exclude",
      outcome.other_name, counted(names.size(), "weight"), names.front())));
}

void refuse_unjudged(const Inputs& inputs, const Outcome& outcome) {
  const auto prevent_pass = [&](const std::string& reason) {
    alignment::prevent_pass(inputs.session, inputs.base, inputs.other, reason);
  };
  const auto is_compared = [&](const Entry& e) { return outcome.is_headers_only ? e.is_paired() : e.is_measured(); };
  if (std::ranges::none_of(outcome.entries, [](const Entry& e) { return e.has_unknown_scheme(); }) &&
      std::ranges::none_of(outcome.entries, is_compared)) {
    prevent_pass(
        fmt::format("no selected tensor is in both {} and {}, so nothing was compared. Check the operands, "
                    "and map other names under `quant: rename:`",
                    outcome.base_name, outcome.other_name));
  } else if (outcome.rescaling == Rescaling::rotated && !outcome.is_headers_only) {
    prevent_pass(outcome.other_name +
                 ": its weights were rotated, so they cannot be judged against the base's. "
                 "Compare the outputs with `lens logits`");
  }
}

}  // namespace

std::vector<MetricSpec> metric_specs() {
  return {
      {"is_quantized", "1 if the tensor's status is `quantized`"},
      {"is_altered", "1 if it is not quantized, and changed by more than its dtype explains"},
      {"is_rescaled", "1 if the quantizer moved factors between tensors, as AWQ and SmoothQuant do"},
      {"is_rotated", "1 if the quantizer declares rotations, after which no tensor need resemble the base's"},
      {"peer_sqnr_db", "The median SQNR of the same role and scheme in other layers, if there are two or more"},
      {"scheme_sqnr_db", "The median SQNR of all other weights of its scheme, if there are two or more"},
      {"expected_sqnr_db", "The SQNR of plain rounding to its type, given the base's largest value under each scale"},
      {"typical_excess_db", "The median of expected_sqnr_db - sqnr_db over all quantized weights"},
      {"factor_share", "The share of the squared error that one factor explains, as a wrong scale does"},
      {"offset_share", "The share of the squared error that one constant explains, as a wrong zero point does"},
      {"layer_gain", "By how much all quantized weights of its layer grew, beyond what the layer's norms gave up"},
  };
}

void judge(const Inputs& inputs, const Outcome& outcome, const Measurement& measurement) {
  set_metrics(outcome, measurement);
  add_findings(inputs, outcome, measurement.comparison);
  refuse_unknown_schemes(inputs.session, outcome);
  measurement.comparison.judge();
  refuse_unjudged(inputs, outcome);
}

}  // namespace lens::quant
