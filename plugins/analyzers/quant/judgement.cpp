#include "judgement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "common/folding/wording.hpp"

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

// A scheme declares what else the quantizer did in the note of a weight that it decodes.
bool declares(const std::vector<Entry>& entries, std::string_view method) {
  return std::ranges::any_of(entries, [&](const Entry& entry) {
    return entry.other && !entry.other->is_undecodable && entry.other->note.find(method) != std::string::npos;
  });
}

// A factor that leaves a norm goes into the weights of its layer, and never into an embedding, which training and
// rotations do change.
bool looks_rescaled(const std::vector<Entry>& entries) {
  constexpr double least_share_of_move = 0.25;
  std::map<std::uint64_t, double> weight_moves;
  for (const Entry& entry : entries) {
    if (entry.bucket == "embedding" && entry.is_altered()) return false;
    if (entry.status != Status::quantized || !entry.is_measured() || entry.layer == unknown) continue;
    double& move = weight_moves[entry.layer];
    move = std::max(move, entry.result->sums.rel_l2().value_or(0));
  }
  std::size_t layers = 0;
  for (const Entry& entry : entries) {
    if (entry.bucket != "norm_scale" || !entry.is_altered()) continue;
    const auto layer = weight_moves.find(entry.layer);
    if (layer == weight_moves.end() || layer->second < least_share_of_move * entry.result->sums.rel_l2().value_or(0))
      continue;
    ++layers;
    weight_moves.erase(layer);
  }
  return layers >= 2 && layers > weight_moves.size();
}

void set_metrics(const Outcome& outcome, const Measurement& measurement) {
  const Peers roles(outcome.entries, true);
  const Peers schemes(outcome.entries, false);
  for (std::size_t pair = 0; pair < measurement.pairs.size(); ++pair) {
    const Entry& entry = *measurement.pairs[pair];
    if (!entry.is_measured()) continue;
    const auto set = [&](const char* name, double value) { measurement.comparison.set_metric(pair, name, value); };
    set("is_quantized", entry.status == Status::quantized ? 1 : 0);
    set("is_altered", entry.is_altered() ? 1 : 0);
    set("is_rescaled", outcome.rescaling != Rescaling::none ? 1 : 0);
    set("is_rotated", outcome.rescaling == Rescaling::rotated ? 1 : 0);
    set("peer_sqnr_db", roles.median_beside(entry));
    set("scheme_sqnr_db", schemes.median_beside(entry));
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

void add_findings(const Inputs& inputs, const Outcome& outcome, const Comparison& comparison) {
  const auto add = [&](const char* rule, std::string message, auto test, const char* advice = "",
                       const std::string& file = {}) {
    const Finding finding{rule, std::move(message), advice, names_where(outcome, test), file};
    if (!finding.tensors.empty()) comparison.add(finding);
  };
  const auto base_has_nan = [](const Entry& e) { return e.is_measured() && e.result->base.nan_count > 0; };
  add("non-finite", "NaN in the base, " + outcome.base_name, base_has_nan, "", outcome.base_name);
  constexpr const char* look_at_scales =
      "Run `lens analyze` on it to find the scale or value at fault, and quantize again.";
  add(
      "non-finite", "decoded values are NaN, where the base has none",
      [&](const Entry& e) { return e.result && e.result->other.nan_count > 0 && !base_has_nan(e); }, look_at_scales);
  add("non-finite", "decoded values are infinite, where the base's are finite", gains_infinity, look_at_scales);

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
      [](const Entry& e) { return e.bucket == "norm_scale" && e.is_altered(); });
}

void refuse_unknown_schemes(const Session& session, const Outcome& outcome) {
  const std::vector<std::string> names = names_where(outcome, [](const Entry& e) { return e.has_unknown_scheme(); });
  if (names.empty() || outcome.is_headers_only) return;
  session.add_failure(unsupported(fmt::format(
      "{}: no plugin knows the scheme of {} stored as integers, such as '{}'. Add one with --plugin-dir, or leave "
      "them out with --exclude",
      outcome.other_name, folding::counted(names.size(), "weight"), names.front())));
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
  };
}

Rescaling rescaling_of(const std::vector<Entry>& entries) {
  if (declares(entries, "declares rotations")) return Rescaling::rotated;
  if (declares(entries, "AWQ") || declares(entries, "SmoothQuant")) return Rescaling::declared;
  return looks_rescaled(entries) ? Rescaling::inferred : Rescaling::none;
}

void judge(const Inputs& inputs, const Outcome& outcome, const Measurement& measurement) {
  set_metrics(outcome, measurement);
  add_findings(inputs, outcome, measurement.comparison);
  refuse_unknown_schemes(inputs.session, outcome);
  measurement.comparison.judge();
}

}  // namespace lens::quant
