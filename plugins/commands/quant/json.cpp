#include <lens/text.hpp>

#include "cost.hpp"
#include "output.hpp"
#include "totals.hpp"

namespace lens::quant {
namespace {

// What the JSON and the table both say of an entry. Empty values are null.
struct Record {
  explicit Record(const Entry& entry) {
    if (entry.base) {
      base_dtype = unless_empty(entry.base->type());
      base_bytes = entry.base->bytes;
    }
    if (entry.other) {
      scheme = unless_empty(entry.other->scheme);
      dtype = unless_empty(entry.other->dtype_name);
      bytes = entry.other->bytes;
    }
    if (entry.is_measured() && entry.result->sums.count > 0) {
      max_abs_diff = static_cast<double>(entry.result->max_abs_diff);
      cosine = entry.result->sums.cosine();
      if (entry.status == Status::quantized) expected = expected_sqnr_db(*entry.other, *entry.result);
    }
  }

  std::optional<std::string_view> scheme, base_dtype, dtype;
  std::optional<std::uint64_t> base_bytes, bytes;
  std::optional<double> max_abs_diff, cosine, expected;
};

void write_entry(const Entry& entry, Json& json) {
  const Record record(entry);
  json.begin_object(Json::Style::compact);
  json.key("name").value(entry.name());
  json.key("status").value(name_of(entry.status));
  json.key("scheme").value(record.scheme);
  json.key("sqnr_db").value(entry.sqnr_db());
  json.key("expected_sqnr_db").value(record.expected);
  json.key("max_abs_diff").value(record.max_abs_diff);
  json.key("cosine").value(record.cosine);
  json.key("component").value(entry.component);
  json.key("base_dtype").value(record.base_dtype);
  json.key("dtype").value(record.dtype);
  json.key("base_bytes").value(record.base_bytes);
  json.key("bytes").value(record.bytes);
  if (entry.is_paired() && entry.other->name != entry.name()) json.key("other_name").value(entry.other->name);
  if (entry.fit != Fit::same) json.key("layout").value(name_of(entry.fit));
  if (!entry.tied_to.empty()) json.key("tied_to").value(entry.tied_to);
  if (entry.other && !entry.other->note.empty()) json.key("note").value(entry.other->note);
  json.end();
}

void write_totals(const Totals& totals, Json& json) {
  json.begin_object(Json::Style::compact);
  json.key("tensor_count").value(totals.tensors);
  json.key("quantized_count").value(totals.quantized);
  json.key("base_bytes").value(totals.base_bytes);
  json.key("bytes").value(totals.bytes);
  json.key("compression_ratio").value(totals.compression_ratio());
  json.key("bits_per_weight").value(totals.bits_per_weight());
  json.key("sqnr_db").value(totals.sums.sqnr_db());
  json.end();
}

void write_patterns(const Outcome& outcome, Json& json) {
  json.begin_object();
  for (std::size_t status = 0; status < status_names.size(); ++status) {
    json.key(status_names.at(status)).begin_array(Json::Style::compact);
    for (const std::string& pattern : outcome.patterns.at(status)) json.value(pattern);
    json.end();
  }
  json.end();
}

}  // namespace

void write_json(const Outcome& outcome, Json& json) {
  json.key("quantization").begin_object();
  write_totals(total_of(outcome.entries), json.key("total"));
  write_totals(total_of(outcome.entries, Status::quantized), json.key("quantized"));
  json.key("components").begin_object();
  for (const auto& [component, totals] : totals_by_component(outcome.entries))
    write_totals(totals, json.key(component));
  json.end();
  json.key("layers").begin_array();
  for (const auto& [name, sqnr] : layers_by_sqnr(outcome.entries)) {
    json.begin_object(Json::Style::compact);
    json.key("name").value(name);
    json.key("sqnr_db").value(sqnr);
    json.end();
  }
  json.end();
  json.key("rescaled").value(outcome.rescaling != Rescaling::none);
  write_patterns(outcome, json.key("patterns"));
  json.key("tensors").begin_array();
  for (const Entry& entry : outcome.entries) write_entry(entry, json);
  json.end();
  json.end();
}

void write_table(const Outcome& outcome, Json& rows) {
  rows.row("name", "status", "scheme", "sqnr_db", "max_abs_diff", "cosine", "component", "base_dtype", "dtype",
           "base_bytes", "bytes");
  for (const Entry& entry : outcome.entries) {
    const Record record(entry);
    rows.row(entry.name(), name_of(entry.status), record.scheme, entry.sqnr_db(), record.max_abs_diff, record.cosine,
             entry.component, record.base_dtype, record.dtype, record.base_bytes, record.bytes);
  }
}

}  // namespace lens::quant
