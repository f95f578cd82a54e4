#include "formats/orbax/faults.hpp"

#include <fmt/core.h>

namespace orbax {

Fault malformed(const std::string& file, std::string message, std::uint64_t offset, std::uint64_t length) {
  return Fault({lens::rule_id::malformed, std::move(message), {}, {}, file, offset, length});
}

Fault checksum_mismatch(const std::string& file, std::string message, std::uint64_t offset, std::uint64_t length) {
  return Fault({lens::rule_id::checksum_mismatch, std::move(message), {}, {}, file, offset, length});
}

Fault truncated(const lens::Source& file, std::uint64_t needed_bytes) {
  return Fault({.rule = lens::rule_id::truncated,
                .message = fmt::format("the file ends after {} bytes, but the checkpoint needs at least {} of it",
                                       file.size(), needed_bytes),
                .file = file.name(),
                .offset_bytes = file.size(),
                .length_bytes = needed_bytes - file.size(),
                .size = static_cast<double>(needed_bytes - file.size())});
}

void Faults::add(const Fault& fault, const std::string& tensor) {
  const lens::Finding& found = fault.finding;
  const std::string place = fmt::format("{}\n{}", found.file, found.offset_bytes);
  const std::string cause = found.rule + '\n' + (fault.cause.empty() ? place : fault.cause);
  Group& group = by_cause_.try_emplace(cause, Group{found, {}}).first->second;
  if (!fault.cause.empty()) group.places.insert(place + found.message);
  std::vector<std::string>& tensors = group.finding.tensors;
  if (!tensor.empty() && (tensors.empty() || tensors.back() != tensor)) tensors.push_back(tensor);
}

void Faults::report(lens::Catalog& catalog) {
  for (auto& [cause, group] : by_cause_) {
    if (group.places.size() > 1)
      group.finding.message += fmt::format(", and {} more likewise", group.places.size() - 1);
    if (group.finding.size == 0) group.finding.size = static_cast<double>(group.places.size());
    catalog.add(group.finding);
  }
}

}  // namespace orbax
