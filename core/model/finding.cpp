#include "model/finding.hpp"

#include "model/geometry.hpp"
#include "support/text.hpp"

#include <cfloat>
#include <cmath>

namespace lens::core {

std::string_view name_of(Severity severity) {
  return severity == Severity::error ? "error" : severity == Severity::warning ? "warning" : "info";
}

std::uint64_t Region::first_element() const { return axis == unknown ? begin : begin * dense_strides(shape)[axis]; }

std::uint64_t Region::last_element() const {
  if (axis == unknown) return end - 1;
  return element_count(shape) - 1 - (shape[axis] - end) * dense_strides(shape)[axis];
}

std::string Region::text() const {
  const auto span = [](std::string_view noun, std::uint64_t first, std::uint64_t last, std::uint64_t length) {
    return first == last                ? fmt::format("{} {} of {}", noun, first, length)
           : last - first + 1 == length ? fmt::format("all {} {}s", length, noun)
                                        : fmt::format("{}s {} to {} of {}", noun, first, last, length);
  };
  if (shape.size() < 2) return span("element", begin, end - 1, element_count(shape));
  const Shape first = coordinates_of(first_element(), shape);
  const Shape last = coordinates_of(last_element(), shape);
  if (shape.size() > 2) return fmt::format("from {} to {} of {}", bracketed(first), bracketed(last), bracketed(shape));
  if (axis == unknown && first[0] != last[0])
    return fmt::format("from row {}, column {} to row {}, column {}", first[0], first[1], last[0], last[1]);
  return span("row", first[0], last[0], shape[0]) + ", " + span("column", first[1], last[1], shape[1]);
}

bool Finding::has_extent() const {
  return !regions.empty() && regions.front().first_element() != regions.front().last_element();
}

Sizes Finding::sizes_of(const std::string* tensor) const {
  const auto own = tensor != nullptr ? sizes_by_tensor.find(*tensor) : sizes_by_tensor.end();
  return own != sizes_by_tensor.end() ? own->second : Sizes{{"size", size}};
}

std::string Finding::subject() const {
  if (tensors.empty()) return "";
  if (!index || has_extent()) return tensors.size() > 1 ? counted(tensors.size(), "tensor") : tensors.front();
  return tensors.front() + (!index->empty() ? bracketed(*index) : "");
}

std::string Finding::place() const {
  if (offset == unknown) return "in " + file;
  if (length == unknown || (index && !has_extent())) return fmt::format("at byte {} of {}", offset, file);
  const bool has_gaps = has_extent() && regions.front().axis != unknown && regions.front().axis > 0;
  return fmt::format("{} bytes {} to {} of {}", has_gaps ? "within" : "at", offset, offset + length, file);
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
