#include "report/writers.hpp"

#include "config/baseline.hpp"

namespace lens::core {
namespace {

void write_entry(JsonWriter& json, const Finding& finding) {
  json.begin_object(JsonWriter::Style::compact);
  json.key("rule").text(finding.rule);
  json.key("severity").text(name_of(finding.severity));
  json.key("tensors").texts(finding.tensors);
  json.key("file").text_or_null(name_of_file(finding.file));
  json.key("message").text(finding.message);
  write_identity(json, finding);
  json.end();
}

}  // namespace

void write_identity(JsonWriter& json, const Finding& finding) {
  json.key("key").text(finding.key);
  json.key("size").number(finding.size);
  const Sizes shared = finding.sizes_of(nullptr);
  json.key("sizes").begin_object(JsonWriter::Style::compact);
  for (const std::string& tensor : finding.tensors) {
    const auto own = finding.sizes_by_tensor.find(tensor);
    if (own == finding.sizes_by_tensor.end() || (own->second == shared && finding.size != 0)) continue;
    json.key(tensor).begin_object();
    for (const auto& [name, size] : own->second) json.key(name).number(size);
    json.end();
  }
  json.end();
  if (finding.consequences.empty()) return;
  json.key("explains").begin_array();
  for (const Finding& consequence : finding.consequences) write_entry(json, consequence);
  json.end();
}

void write_baseline(const Report& report, Output& out) {
  JsonWriter json(out);
  json.begin_object();
  json.key("schema").integer(baseline_schema);
  json.key("findings").begin_array();
  for (const Checkpoint& checkpoint : report.checkpoints) {
    for (const Finding& finding : checkpoint.findings) write_entry(json, finding);
  }
  json.end();
  json.end();
}

}  // namespace lens::core
