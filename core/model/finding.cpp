#include "model/finding.hpp"

#include "support/text.hpp"

#include <cfloat>
#include <cmath>

namespace lens::core {

std::string_view name_of(Severity severity) {
  return severity == Severity::error ? "error" : severity == Severity::warning ? "warning" : "info";
}

Sizes Finding::sizes_of(const std::string* tensor) const {
  const auto own = tensor != nullptr ? sizes_by_tensor.find(*tensor) : sizes_by_tensor.end();
  return own != sizes_by_tensor.end() ? own->second : Sizes{{"size", size}};
}

std::string Finding::subject() const {
  if (tensors.empty()) return "";
  if (tensors.size() > 1 && !index) return counted(tensors.size(), "tensor");
  return tensors.front() + (index && !index->empty() ? bracketed(*index) : "");
}

std::string Finding::place() const {
  if (offset == unknown) return "in " + file;
  if (length == unknown || index) return fmt::format("at byte {} of {}", offset, file);
  return fmt::format("at bytes {} to {} of {}", offset, offset + length, file);
}

Finding Finding::from(const lens_finding* reported) {
  const lens_finding plain = widened(reported);
  Finding finding{.rule = copied(plain.rule),
                  .message = copied(plain.message),
                  .file = copied(plain.file),
                  .offset = plain.offset_bytes,
                  .length = plain.length_bytes,
                  .advice = copied(plain.advice),
                  .element = plain.element,
                  .key = copied(plain.key),
                  .size = std::isnan(plain.size) ? 0 : std::clamp(plain.size, -DBL_MAX, DBL_MAX)};
  for (std::size_t i = 0; i < plain.tensor_count; ++i) finding.tensors.push_back(copied(plain.tensors[i]));
  return finding;
}

void FindingGroups::add(Finding finding) {
  const std::string cause = fmt::format("{}\n{}\n{}\n{}", finding.rule, finding.file, finding.offset, finding.message);
  const auto [entry, is_new] = position_by_cause_.try_emplace(cause, findings_.size());
  if (is_new) {
    findings_.push_back(std::move(finding));
    return;
  }
  std::vector<std::string>& tensors = findings_[entry->second].tensors;
  for (std::string& name : finding.tensors) {
    if (tensors.empty() || tensors.back() != name) tensors.push_back(std::move(name));
  }
}

}  // namespace lens::core
