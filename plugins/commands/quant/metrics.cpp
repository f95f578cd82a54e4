#include "steps.hpp"

#include <algorithm>
#include <map>

#include "cost.hpp"
#include "rescaling.hpp"

namespace lens::quant {
namespace {

constexpr double ordinary_excess_db = 4;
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
  [[nodiscard]] std::optional<double> median_beside(const Entry& entry) const {
    const auto own = entry.sqnr_db();
    if (!own || entry.status != Status::quantized) return std::nullopt;
    const std::vector<double>& values = groups_.at(key_of(entry));
    if (values.size() <= fewest_peers) return std::nullopt;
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
  return excesses.empty() ? 0 : excesses[(excesses.size() - 1) / 2];
}

}  // namespace

std::vector<MetricSpec> metric_specs() {
  return {
      {"is_quantized", "1 if the tensor's status is `quantized`"},
      {"is_altered", "1 if it is not quantized, and changed by more than its dtype explains"},
      {"is_rescaled", "1 if the quantizer moved factors between tensors, as AWQ and SmoothQuant do"},
      {"is_rotated", "1 if the quantizer declares rotations, after which no tensor need resemble the base's"},
      {"is_base_zero", "1 if the base has only zeros where both sides are finite"},
      {"has_cosine", "1 if neither side has only zeros there, so that cosine is defined"},
      {"likeness", "cosine, or 0 if a side has only zeros"},
      {"has_sqnr", "1 if the two differ and the base is not zero, so that sqnr_db is defined"},
      {"peer_sqnr_db", "The median SQNR of the same role and scheme in other layers, if there are two or more"},
      {"scheme_sqnr_db", "The median SQNR of all other weights of its scheme, if there are two or more"},
      {"usual_sqnr_db", "peer_sqnr_db, or scheme_sqnr_db if the weight has too few peers"},
      {"below_peers_db", "peer_sqnr_db - sqnr_db, or 0 if either is undefined"},
      {"below_scheme_db", "scheme_sqnr_db - sqnr_db, or 0 if either is undefined"},
      {"expected_sqnr_db", "The SQNR of plain rounding to its type, given the base's largest value under each scale"},
      {"excess_db", "expected_sqnr_db - sqnr_db, or 0 if either is undefined"},
      {"typical_excess_db", "The median of expected_sqnr_db - sqnr_db over all quantized weights, or 0"},
      {"type_explains_error", "1 if sqnr_db is at most 4 dB below expected_sqnr_db"},
      {"factor_share", "The share of the squared error that one factor explains, as a wrong scale does"},
      {"offset_share", "The share of the squared error that one constant explains, as a wrong zero point does"},
      {"layer_gain",
       "By how much all quantized weights of its layer grew, beyond what the layer's norms gave up; or 1"},
  };
}

void set_metrics(const Outcome& outcome, const Measurement& measurement) {
  const Peers roles(outcome.entries, true);
  const Peers schemes(outcome.entries, false);
  const Factors factors(outcome);
  const double typical_excess = typical_excess_db(outcome.entries);
  for (std::size_t pair = 0; pair < measurement.pairs.size(); ++pair) {
    const Entry& entry = *measurement.pairs[pair];
    if (!entry.is_measured()) continue;
    const pair_stats::Sums& sums = entry.result->sums;
    const std::optional<double> own = sums.sqnr_db(), expected = expected_sqnr_db(*entry.other, *entry.result);
    const std::optional<double> of_role = roles.median_beside(entry), of_scheme = schemes.median_beside(entry);
    const auto below = [&](std::optional<double> level) { return level && own ? *level - *own : 0; };
    const std::pair<std::string_view, std::optional<double>> metrics[] = {
        {"is_quantized", entry.status == Status::quantized},
        {"is_altered", entry.is_altered()},
        {"is_rescaled", factors.may_have_moved(entry)},
        {"is_rotated", outcome.rescaling == Rescaling::rotated},
        {"is_base_zero", sums.base_squares == 0},
        {"has_cosine", sums.cosine().has_value()},
        {"likeness", sums.cosine().value_or(0)},
        {"has_sqnr", own.has_value()},
        {"peer_sqnr_db", of_role},
        {"scheme_sqnr_db", of_scheme},
        {"usual_sqnr_db", of_role ? of_role : of_scheme},
        {"below_peers_db", below(of_role)},
        {"below_scheme_db", below(of_scheme)},
        {"expected_sqnr_db", expected},
        {"excess_db", below(expected)},
        {"typical_excess_db", typical_excess},
        {"type_explains_error", expected && below(expected) <= ordinary_excess_db},
        {"factor_share", factor_share(sums)},
        {"offset_share", offset_share(sums)},
        {"layer_gain", factors.layer_gain(entry).value_or(1)},
    };
    for (const auto& [name, value] : metrics) measurement.comparison.set_metric(pair, name, value.value_or(NAN));
  }
}

}  // namespace lens::quant
