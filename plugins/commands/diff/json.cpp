#include <fmt/format.h>

#include <map>

#include "output.hpp"

namespace lens::diff {
namespace {

// What the JSON and the table have in common.
struct Fields {
  explicit Fields(const Entry& entry) {
    if (entry.other) other_name = entry.other->name;
    if (entry.status != Status::not_compared) status = name_of(entry.status);
    if (entry.explanation) explanation = name_of(entry.explanation->cause);
    if (entry.layer != unknown) layer = entry.layer;
    if (!entry.result) return;
    max_abs_diff = diff::max_abs_diff(*entry.result);
    rel_l2 = entry.result->sums.rel_l2();
    cosine = entry.result->sums.cosine();
    mismatch_count = entry.result->mismatch_count;
  }

  std::optional<std::string_view> other_name, status, explanation;
  std::optional<double> max_abs_diff, rel_l2, cosine;
  std::optional<std::uint64_t> mismatch_count, layer;
};

// JSON has no number for NaN, infinity or a complex value.
void write_value(const pair_stats::Value& value, Json& json) {
  const Kind kind = traits(value.dtype).kind;
  if (kind == Kind::complex || !std::isfinite(value.real)) return json.value(value.text());
  kind == Kind::floating ? json.value(static_cast<double>(value.real)) : json.literal(value.text());
}

void write_mismatch(const Entry& entry, pair_stats::Mismatch pair_stats::Result::*which, Json& json) {
  if (!entry.result || entry.result->mismatch_count == 0) return json.null();
  const pair_stats::Mismatch& mismatch = *entry.result.*which;
  json.begin_object();
  json.key("index").value(coordinates(mismatch.index, entry.base->shape));
  write_value(mismatch.base, json.key("base"));
  write_value(mismatch.other, json.key("other"));
  json.end();
}

void write_operand(const std::optional<Operand>& operand, Json& json) {
  if (!operand || operand->is_lost) return json.null();
  json.begin_object();
  json.key("stored_name").value(operand->stored_name);
  json.key("dtype").value(operand->dtype_name);
  json.key("shape").value(operand->shape);
  json.end();
}

void write_details(const Entry& entry, Json& json) {
  if (!entry.explanation) return json.null();
  const Explanation& found = *entry.explanation;
  json.begin_object();
  json.key("text").value(describe_explanation(entry));
  json.key("cast").value(entry.changes_dtype());
  json.key("exact").value(found.is_exact);
  if (found.cause == Cause::transposed) json.key("axes").value(found.axes);
  if (found.cause == Cause::offset) json.key("offset").value(found.constant);
  if (!found.source.empty()) json.key("source").value(found.source);
  if (found.cause == Cause::scaled || found.cause == Cause::other_scale) json.key("scale").value(found.constant);
  if (found.cause == Cause::rotary_order) {
    json.key("head_size").value(found.rotary.head_size);
    json.key("axis").value(found.rotary.is_last_axis ? entry.base->shape.size() - 1 : 0);
    json.key("direction").value(std::string_view(found.rotary.to_halves ? "pairs-to-halves" : "halves-to-pairs"));
  }
  json.end();
}

void write_entry(const Outcome& outcome, const Entry& entry, Json& json) {
  const Fields fields(entry);
  json.begin_object(Json::Style::compact);
  json.key("name").value(entry.name());
  json.key("other_name").value(fields.other_name);
  json.key("status").value(fields.status);
  json.key("explanation").value(fields.explanation);
  if (!entry.obstacle.empty()) json.key("reason").value(entry.obstacle);
  json.key("max_abs_diff").value(fields.max_abs_diff);
  json.key("rel_l2").value(fields.rel_l2);
  json.key("cosine").value(fields.cosine);
  json.key("mismatch_count").value(fields.mismatch_count);
  write_mismatch(entry, &pair_stats::Result::first, json.key("first_mismatch"));
  write_mismatch(entry, &pair_stats::Result::worst, json.key("worst_mismatch"));
  write_details(entry, json.key("details"));
  if (entry.update) {
    json.key("update").begin_object();
    json.key("scale").value(entry.update->scale);
    json.key("kept_share").value(kept_share({&entry}));
    json.end();
  }
  json.key("allowed").value(outcome.allows(entry));
  json.key("bucket").value(entry.bucket);
  json.key("component").value(entry.component);
  json.key("layer").value(fields.layer);
  write_operand(entry.base, json.key("base"));
  write_operand(entry.other, json.key("other"));
  json.end();
}

void write_total(const Total& total, Json& json) {
  json.begin_object(Json::Style::compact);
  json.key("tensor_count").value(total.tensor_count);
  for (std::size_t i = 0; i < status_names.size(); ++i) json.key(status_names[i]).value(total.counts[i]);
  json.key("max_abs_diff").value(total.max_abs_diff);
  json.key("rel_l2").value(total.sums.rel_l2());
  json.key("cosine").value(total.sums.cosine());
  const bool has_values =
      total.count(Status::identical) + total.count(Status::close) + total.count(Status::changed) > 0;
  json.key("mismatch_count").value(has_values ? std::optional(total.mismatch_count) : std::nullopt);
  json.end();
}

void write_config(const ConfigDifference& config, Json& json) {
  json.begin_object();
  json.key("name").value(config.name);
  json.key("changed").begin_array();
  for (const SettingChange& change : config.changes) {
    json.begin_object(Json::Style::compact);
    json.key("key").value(change.key);
    json.key("base").value(change.base);
    json.key("other").value(change.other);
    json.end();
  }
  json.end();
  json.key("not_compared").begin_array();
  for (const std::string& key : config.undecided) json.value(key);
  json.end();
  json.end();
}

template <class Key>
void write_totals(const std::map<Key, Total>& totals, Json& json) {
  json.begin_object();
  for (const auto& [key, total] : totals) write_total(total, json.key(fmt::to_string(key)));
  json.end();
}

}  // namespace

void write_json(const Outcome& outcome, Json& json) {
  std::map<std::string, Total> buckets, components;
  std::map<std::uint64_t, Total> layers;
  for (const Entry& entry : outcome.entries) {
    buckets[entry.bucket].add(entry);
    components[entry.component].add(entry);
    if (entry.layer != unknown) layers[entry.layer].add(entry);
  }
  json.key("comparison").begin_object();
  json.key("base").value(outcome.base_name);
  json.key("other").value(outcome.other_name);
  if (outcome.merge) {
    json.key("merge").begin_object();
    json.key("adapter").value(outcome.merge->adapter_name);
    json.key("kept_share").value(kept_share(outcome.where([](const Entry&) { return true; })));
    json.key("not_loaded").begin_array();
    for (const std::string& name : outcome.merge->unloaded) json.value(name);
    json.end();
    json.end();
  }
  json.key("atol").value(outcome.tolerance.atol);
  json.key("rtol").value(outcome.tolerance.rtol);
  const std::optional<RelativeLimit>& limit = outcome.tolerance.limit;
  json.key("max_rel_l2").value(limit ? std::optional(limit->rel_l2) : std::nullopt);
  json.key("headers_only").value(outcome.is_headers_only);
  json.key("reread_count").value(outcome.reread_count);
  write_total(total_of(outcome.entries), json.key("total"));
  write_totals(buckets, json.key("buckets"));
  write_totals(components, json.key("components"));
  write_totals(layers, json.key("layers"));
  json.key("configs").begin_array();
  for (const ConfigDifference& config : outcome.configs) write_config(config, json);
  json.end();
  json.key("tensors").begin_array();
  for (const Entry& entry : outcome.entries) write_entry(outcome, entry, json);
  json.end();
  json.end();
}

void write_table(const Outcome& outcome, Json& rows) {
  rows.row("name", "other_name", "status", "explanation", "max_abs_diff", "rel_l2", "cosine", "mismatch_count",
           "bucket", "component", "layer");
  for (const Entry& entry : outcome.entries) {
    const Fields fields(entry);
    rows.row(entry.name(), fields.other_name, fields.status, fields.explanation, fields.max_abs_diff, fields.rel_l2,
             fields.cosine, fields.mismatch_count, entry.bucket, entry.component, fields.layer);
  }
}

}  // namespace lens::diff
