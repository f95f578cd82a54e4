// The outputs for programs: JSON and CSV.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>

#include "metrics.hpp"
#include "outputs.hpp"

namespace lens::logits {
namespace {

void write_metrics(const std::optional<Summary>& summary, Json& json) {
  const Summary nothing;
  for (const Metric& metric : metrics_of(summary ? *summary : nothing)) {
    json.key(metric.spec.name);
    if (!summary || !metric.value) {
      json.null();
    } else if ((metric.spec.flags & LENS_METRIC_COUNT) != 0) {
      json.value(static_cast<std::uint64_t>(*metric.value));
    } else {
      json.value(*metric.value);
    }
  }
}

void write_top_five(const Prediction& prediction, Json& json) {
  json.begin_array(Json::Style::compact);
  for (const Choice& choice : prediction.top()) {
    json.begin_object();
    json.key("id").value(choice.id);
    json.key("probability").value(choice.probability);
    json.end();
  }
  json.end();
}

void write_position(const Position& position, const Shape& shape, Json& json) {
  json.begin_object();
  json.key("position").value(position.index);
  json.key("index").value(coordinates_of(position.index, shape));
  json.key("kl_div").value(position.divergence.kl);
  json.key("abs_diff").value(position.divergence.abs_diff);
  write_top_five(position.reference, json.key("reference_top5"));
  write_top_five(position.other, json.key("other_top5"));
  json.end();
}

void write_row(const Listing& listing, const Outcome& outcome, Json& rows) {
  const auto either = [&](Flaw flaw) { return listing.reference_flaw == flaw || listing.other_flaw == flaw; };
  const std::string place = outcome.place(listing.index);
  if (either(Flaw::non_finite) || either(Flaw::all_masked)) {
    rows.row(listing.index, place, either(Flaw::non_finite) ? rule_id::non_finite : "masked", "", "", "", "", "", "");
    return;
  }
  rows.row(listing.index, place, std::isinf(listing.divergence.kl) ? "infinite-kl" : "compared", listing.divergence.kl,
           listing.divergence.abs_diff, listing.reference_top1, listing.other_top1, listing.same_top5,
           listing.same_top5_set);
}

}  // namespace

void write_report(const Outcome& outcome, Json& json) {
  json.key("logits").begin_object();
  write_metrics(outcome.summary, json);
  json.key("tolerance").value(outcome.limits.tolerance);
  json.key("max_kl").value(outcome.limits.max_kl);
  const auto if_paired = [&](const auto& value) { return outcome.shape.empty() ? std::nullopt : std::optional(value); };
  json.key("reference_tensor").value(if_paired(outcome.reference.tensor));
  json.key("other_tensor").value(if_paired(outcome.other.tensor));
  json.key("shape").value(if_paired(outcome.shape));
  json.key("worst_positions").begin_array();
  if (outcome.summary) {
    for (const Position& position : outcome.summary->worst) write_position(position, outcome.shape, json);
  }
  json.end();
  json.end();
}

void write_rows(const Outcome& outcome, Json& rows) {
  rows.row("position", "index", "status", "kl_div", "abs_diff", "reference_top1", "other_top1", "same_top5",
           "same_top5_set");
  if (!outcome.summary) return;
  for (const Listing& listing : outcome.summary->listings) write_row(listing, outcome, rows);
  if (!outcome.summary->listings.empty()) return;
  note(fmt::format("With more than {} positions, the table lists only the worst.", max_listed_positions));
  for (const Position& position : outcome.summary->worst) write_row(Listing(position), outcome, rows);
}

}  // namespace lens::logits
