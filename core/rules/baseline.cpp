#include "rules/baseline.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "report/json_writer.hpp"
#include "report/report.hpp"

namespace lens::core {
namespace {

constexpr int baseline_schema = 1;

// A finding without tensors is known by its words. Folders are left out, since each checkpoint of a run has its own.
std::string subject_of(const std::string& file, const std::string& message) {
  return file.substr(file.rfind('/') + 1) + '\n' + message;
}

Severity severity_named(const std::string& name) {
  for (const Severity severity : {Severity::warning, Severity::error}) {
    if (name == name_of(severity)) return severity;
  }
  return Severity::info;
}

}  // namespace

Baseline::Baseline(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw usage_error(
        fmt::format("cannot read the baseline {}. Check the path, or write it with --save-baseline.", path));
  try {
    // A report's tensor table can be huge, and is of no use here.
    const auto is_needed = [](int depth, nlohmann::json::parse_event_t event, nlohmann::json& key) {
      return depth <= 4 &&
             (depth != 1 || event != nlohmann::json::parse_event_t::key || key == "schema" || key == "findings");
    };
    const auto stored = nlohmann::json::parse(file, is_needed);
    if (stored.at("schema") != baseline_schema)
      throw usage_error(fmt::format("{} is of a later version of lens. Upgrade lens.", path));
    for (const nlohmann::json& finding : stored.at("findings").get_ref<const nlohmann::json::array_t&>()) {
      auto subjects = finding.at("tensors").get<std::vector<std::string>>();
      if (subjects.empty()) {
        subjects.push_back(subject_of(finding.at("file").is_null() ? "" : finding.at("file").get<std::string>(),
                                      finding.at("message")));
      }
      for (std::string& subject : subjects) {
        Severity& accepted = severity_by_rule_and_subject_[{finding.at("rule"), std::move(subject)}];
        accepted = std::max(accepted, severity_named(finding.at("severity")));
      }
    }
  } catch (const nlohmann::json::parse_error& error) {
    throw usage_error(
        fmt::format("the baseline {} is not valid JSON at byte {}. Write it with --save-baseline.", path, error.byte));
  } catch (const std::ios_base::failure&) {
    throw usage_error(fmt::format("cannot read the baseline {}. Check that it is a file.", path));
  } catch (const nlohmann::json::exception&) {
    throw usage_error(
        fmt::format("{} is neither a baseline nor a report: it needs 'schema', and 'findings' that each have a "
                    "rule, a severity and tensors. Write it with --save-baseline.",
                    path));
  }
}

bool Baseline::accepts(const Finding& finding, const std::string* tensor) const {
  if (severity_by_rule_and_subject_.empty()) return false;
  const auto accepted = severity_by_rule_and_subject_.find(
      {finding.rule, tensor != nullptr ? *tensor : subject_of(finding.file, finding.message)});
  return accepted != severity_by_rule_and_subject_.end() && finding.severity <= accepted->second;
}

void write_baseline(const Report& report, Output& out) {
  JsonWriter json(out);
  json.begin_object();
  json.key("schema").integer(baseline_schema);
  json.key("findings").begin_array();
  for (const Checkpoint& checkpoint : report.checkpoints) {
    for (const Finding& finding : checkpoint.findings) {
      json.begin_object(JsonWriter::Style::compact);
      json.key("rule").text(finding.rule);
      json.key("severity").text(name_of(finding.severity));
      json.key("tensors").begin_array();
      for (const std::string& name : finding.tensors) json.text(name);
      json.end();
      json.key("file").text_or_null(finding.file.substr(finding.file.rfind('/') + 1));
      json.key("message").text(finding.message);
      json.end();
    }
  }
  json.end();
  json.end();
}

}  // namespace lens::core
