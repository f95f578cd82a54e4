#include "report/writers.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::uint64_t schema_version = 1;
constexpr int brief_digits = 4;
constexpr JsonWriter::Style compact = JsonWriter::Style::compact;

// Null where all are.
using InFull = const std::unordered_set<const Tensor*>*;

bool is_brief(const Tensor& tensor, InFull in_full) { return in_full != nullptr && !in_full->contains(&tensor); }

void write_metrics(JsonWriter& json, const std::vector<Metric>& declared, const auto& values,
                   bool only_headlines = false) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (only_headlines && !declared[i].has(LENS_METRIC_HEADLINE)) continue;
    json.key(declared[i].name);
    if (declared[i].has(LENS_METRIC_COUNT | LENS_METRIC_INDEX) && values[i] >= 0 && values[i] < 0x1p64) {
      json.integer(static_cast<std::uint64_t>(values[i]));
    } else {
      json.number(values[i]);
    }
  }
}

void write_tensor(JsonWriter& json, const Report& report, const Checkpoint& checkpoint, const Tensor& tensor,
                  bool is_brief) {
  json.begin_object(compact);
  json.key("name").text(tensor.name);
  json.key("dtype").text(tensor.dtype_name);
  json.key("shape").integers(tensor.shape);
  json.key("bucket").text(tensor.bucket);
  json.key("component").text(tensor.component);
  json.key("alias_of");
  tensor.is_alias() ? json.text(checkpoint.tensors[tensor.alias_of].name) : json.null();
  const Tensor* weight = tensor.part_of != no_tensor ? &checkpoint.at(tensor.part_of) : nullptr;
  json.key("part_of").text_or_null(weight != nullptr ? std::string_view(weight->name) : "");
  json.key("scheme").text_or_null(weight != nullptr ? weight->scheme : tensor.scheme_or_packed_type());
  json.key("values").text(tensor.is_encoded() && tensor.dtype_name != traits(tensor.dtype).name ? "dequantized"
                                                                                                : "stored");
  json.key("hash").text_or_null(is_brief ? std::string_view() : *tensor.hash);
  json.key("metrics").begin_object();
  write_metrics(json, report.tensor_metrics, tensor.metrics, is_brief);
  json.end();
  json.end();
}

void write_weight(JsonWriter& json, const Report& report, const Tensor& weight) {
  json.begin_object(compact);
  json.key("name").text(weight.name);
  json.key("scheme").text(weight.scheme);
  json.key("shape").integers(weight.shape);
  json.key("metrics").begin_object();
  write_metrics(json, report.tensor_metrics, weight.metrics);
  json.end();
  json.end();
}

void write_region(JsonWriter& json, const Region& region) {
  json.begin_object(compact);
  json.key("tensor").text(region.name);
  json.key("shape").integers(region.shape);
  json.key("axis").integer_or_null(region.axis);
  json.key("begin").integer(region.begin);
  json.key("end").integer(region.end);
  json.key("text").text(region.text());
  json.end();
}

void write_coverage(JsonWriter& json, const Report& report, const Checkpoint& checkpoint) {
  const Coverage coverage = checkpoint.coverage();
  json.begin_object();
  json.key("tensors_read").integer(coverage.read);
  json.key("tensors_skipped").integer(checkpoint.tensors.size() - coverage.read);
  json.key("bytes_read").integer(coverage.bytes_read);
  json.key("bytes_checksummed").integer(checkpoint.bytes_checksummed);
  json.key("sha256_verified").texts(checkpoint.proven_files, compact);
  json.key("seals_verified").texts(checkpoint.seals, compact);
  json.key("seal_written").text_or_null(checkpoint.written_seal);
  json.key("headers_only").boolean(report.headers_only);
  json.key("findings_ignored").integer(checkpoint.findings_ignored);
  json.key("rules").begin_object();
  for (const RuleCoverage& rule : checkpoint.rule_coverage) {
    json.key(rule.rule).begin_object(compact);
    json.key("evaluated").integer(rule.evaluated);
    json.key("not_evaluated").integer(rule.not_evaluated);
    json.end();
  }
  json.end();
  json.key("declarations").begin_array();
  for (const auto& [file, is_checked, what] : checkpoint.document_coverage) {
    json.begin_object(compact);
    json.key("file").text(file);
    json.key("checked").boolean(is_checked);
    json.key("what").text(what);
    json.end();
  }
  json.end();
  json.key("detectors").begin_object();
  for (const DetectorCoverage& detector : checkpoint.detector_coverage) {
    json.key(detector.id).begin_object(compact);
    json.key("matched").integer(detector.matched);
    json.key("measured").integer(detector.measured);
    json.end();
  }
  json.end();
  json.key("files").begin_array();
  for (const auto& [path, entry] : checkpoint.inventory.entries()) {
    json.begin_object(compact);
    json.key("file").text(path);
    json.key("kind").text(name_of(entry.kind));
    json.end();
  }
  json.end();
  json.key("left_out").begin_array();
  for (const LeftOut& file : checkpoint.left_out) {
    json.begin_object(compact);
    json.key("file").text(file.path);
    json.key("reason").text(file.reason);
    json.end();
  }
  json.end();
  json.end();
}

void write_groups(JsonWriter& json, const Report& report, const Checkpoint& checkpoint,
                  const decltype(Checkpoint::buckets)& groups, Label Tensor::*field) {
  json.begin_object();
  for (const auto& [name, summary] : groups) {
    json.key(name).begin_object(compact);
    json.key("tensor_count").integer(count_tensors(checkpoint, field, name));
    write_metrics(json, report.summary_metrics, summary);
    json.end();
  }
  json.end();
}

void write_checkpoint(JsonWriter& json, const Report& report, const Checkpoint& checkpoint, InFull in_full) {
  json.begin_object();
  json.key("target").text(checkpoint.target);
  json.key("status").text(name_of(report.status(checkpoint)));
  json.key("format").text(checkpoint.format);
  json.key("size_bytes").integer(checkpoint.size_bytes());
  json.key("tensor_count").integer(checkpoint.tensors.size());
  json.key("parameter_count").integer(checkpoint.parameter_count());
  json.key("metadata").begin_object();
  for (const MetadataEntry& entry : checkpoint.metadata) json.key(entry.key).embedded(entry.json);
  json.end();
  write_coverage(json.key("coverage"), report, checkpoint);
  json.key("tensors").begin_array();
  for (const Tensor& tensor : checkpoint.tensors)
    write_tensor(json, report, checkpoint, tensor, is_brief(tensor, in_full));
  json.end();
  json.key("quantized_weights").begin_array();
  for (const Tensor& weight : checkpoint.derived) {
    if (in_full == nullptr) write_weight(json, report, weight);
  }
  json.end();
  json.key("global").begin_object(compact);
  write_metrics(json, report.summary_metrics, checkpoint.global);
  json.end();
  write_groups(json.key("buckets"), report, checkpoint, checkpoint.buckets, &Tensor::bucket);
  write_groups(json.key("components"), report, checkpoint, checkpoint.components, &Tensor::component);
  json.end();
}

void write_finding(JsonWriter& json, const Checkpoint& checkpoint, const Finding& finding) {
  json.begin_object();
  json.key("rule").text(finding.rule);
  json.key("severity").text(name_of(finding.severity));
  json.key("checkpoint").text(checkpoint.target);
  json.key("tensors").texts(finding.tensors, compact);
  json.key("message").text(finding.message);
  json.key("advice").text(finding.advice);
  json.key("file").text_or_null(finding.file);
  json.key("offset").integer_or_null(finding.offset);
  json.key("length").integer_or_null(finding.length);
  json.key("index");
  finding.index ? json.integers(*finding.index) : json.null();
  json.key("regions").begin_array();
  for (const Region& region : finding.regions) write_region(json, region);
  json.end();
  write_identity(json, finding);
  json.end();
}

void write_head(JsonWriter& json, const Report& report, bool with_findings) {
  json.key("schema").integer(schema_version);
  json.key("command").text(report.command);
  json.key("status").text(name_of(report.status()));
  if (with_findings) {
    json.key("findings").begin_array();
    for (const Checkpoint& checkpoint : report.checkpoints) {
      for (const Finding& finding : checkpoint.findings) write_finding(json, checkpoint, finding);
    }
    json.end();
  }
  json.key("errors").texts(report.failure_messages());
  json.key("notes").texts(report.notes);
}

void write_report(JsonWriter json, const Report& report, InFull in_full) {
  json.begin_object();
  write_head(json, report, true);
  if (report.body != nullptr) report.body->write_json(json);
  json.key("checkpoints").begin_array();
  for (const Checkpoint& checkpoint : report.checkpoints) write_checkpoint(json, report, checkpoint, in_full);
  json.end();
  json.end();
}

}  // namespace

std::string findings_json(const Checkpoint& checkpoint) {
  std::string text;
  Output out([&](std::string_view more) { text += more; });
  JsonWriter json(out);
  json.begin_array(compact);
  for (const Finding& finding : checkpoint.findings) write_finding(json, checkpoint, finding);
  json.end();
  out.commit();
  return std::string(trimmed(text));
}

void write_json(const Report& report, Output& out) { write_report(JsonWriter(out), report, nullptr); }

void write_brief_json(const Report& report, const std::unordered_set<const Tensor*>& in_full, Output& out) {
  write_report(JsonWriter(out, brief_digits), report, &in_full);
}

void write_json_head(const Report& report, bool with_findings, Output& out) {
  JsonWriter json(out);
  json.begin_object();
  write_head(json, report, with_findings);
  json.end();
}

}  // namespace lens::core
