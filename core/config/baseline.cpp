#include "config/baseline.hpp"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/text.hpp"

namespace lens::core {
namespace {

// Another processor may round the last digits of a metric differently.
constexpr double size_tolerance = 1e-12;

// Its decimal and hexadecimal numbers.
std::vector<std::string> figures_in(const std::string& message) {
  std::vector<std::string> figures;
  for (std::string word : split(message, ' ')) {
    std::erase_if(word, [](char c) { return contains(std::string_view("()[],;:%"), c); });
    if (word.ends_with('.')) word.pop_back();
    if (word.find_first_of("0123456789") != std::string::npos &&
        word.find_first_not_of("0123456789abcdefx.+-") == std::string::npos)
      figures.push_back(std::move(word));
  }
  return figures;
}

bool covers(const Baseline::Entry& entry, const Finding& finding, const std::string* tensor) {
  if (finding.severity > entry.severity) return false;
  if (entry.sizes.empty()) {
    // Nothing says which way is worse, so only the same is accepted.
    if (!entry.message) return true;
    return tensor != nullptr ? figures_in(*entry.message) == figures_in(finding.message)
                             : *entry.message == finding.message;
  }
  return entry.key == finding.key && std::ranges::all_of(finding.sizes_of(tensor), [&](const auto& size) {
           const auto seen = entry.sizes.find(size.first);
           return seen != entry.sizes.end() && size.second - seen->second <= size_tolerance * std::abs(seen->second);
         });
}

Severity severity_named(const std::string& name) {
  for (const Severity severity : {Severity::warning, Severity::error}) {
    if (name == name_of(severity)) return severity;
  }
  return Severity::info;
}

void add_entries(const nlohmann::json& stored, Baseline::Entries& entries) {
  const Finding finding{.rule = stored.at("rule"),
                        .message = stored.at("message"),
                        .tensors = stored.at("tensors").get<std::vector<std::string>>(),
                        .file = stored.at("file").is_null() ? "" : stored.at("file").get<std::string>(),
                        .severity = severity_named(stored.at("severity")),
                        .key = stored.value("key", ""),
                        .size = stored.value("size", 0.0),
                        .sizes_by_tensor = stored.value("sizes", std::map<std::string, Sizes>())};
  const auto add = [&](const std::string* tensor, bool is_first) {
    Baseline::Entry entry{finding.severity, finding.key, {}, {}};
    if (!finding.key.empty() || finding.size != 0 || (tensor != nullptr && finding.sizes_by_tensor.contains(*tensor))) {
      entry.sizes = finding.sizes_of(tensor);
    } else if (is_first) {
      entry.message = finding.message;
    }
    entries.emplace(std::pair(finding.rule, subject_of(finding.file, tensor)), std::move(entry));
  };
  if (finding.tensors.empty()) add(nullptr, true);
  for (const std::string& tensor : finding.tensors) add(&tensor, &tensor == &finding.tensors.front());
  const auto consequences = stored.find("explains");
  if (consequences == stored.end()) return;
  for (const nlohmann::json& consequence : *consequences) add_entries(consequence, entries);
}

}  // namespace

std::string name_of_file(const std::string& file) { return file.substr(file.rfind('/') + 1); }

std::string subject_of(const std::string& file, const std::string* tensor) {
  return tensor != nullptr ? *tensor : '\n' + name_of_file(file);
}

Baseline::Baseline(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw usage_error(
        fmt::format("cannot read the baseline {}. Check the path, or write it with --save-baseline.", path));
  try {
    // A report's tensor table can be huge, and is of no use here.
    const auto is_needed = [](int depth, nlohmann::json::parse_event_t event, nlohmann::json& key) {
      return depth <= 7 &&
             (depth != 1 || event != nlohmann::json::parse_event_t::key || key == "schema" || key == "findings");
    };
    const auto stored = nlohmann::json::parse(file, is_needed);
    if (stored.at("schema") != baseline_schema)
      throw usage_error(fmt::format("{} is of a later version of lens. Upgrade lens.", path));
    for (const nlohmann::json& finding : stored.at("findings").get_ref<const nlohmann::json::array_t&>()) {
      add_entries(finding, by_rule_and_subject_);
      lists_consequences_ = finding.contains("key");
    }
  } catch (const nlohmann::json::parse_error& error) {
    throw usage_error(fmt::format(
        "the baseline {} is not valid JSON in UTF-8, at byte {}. Write it with --save-baseline.", path, error.byte));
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
  if (by_rule_and_subject_.empty()) return false;
  const auto [first, end] = by_rule_and_subject_.equal_range({finding.rule, subject_of(finding.file, tensor)});
  return std::any_of(first, end, [&](const auto& entry) { return covers(entry.second, finding, tensor); });
}

}  // namespace lens::core
