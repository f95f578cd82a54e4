#include "rules/locate.hpp"

#include <unordered_map>

#include "catalog/open_files.hpp"
#include "model/geometry.hpp"

namespace lens::core {
namespace {

void set_bytes(const Checkpoint& checkpoint, const Region& region, Finding& finding) {
  const Tensor& tensor = checkpoint.at(region.tensor);
  if (tensor.derivation) {
    // The fault may lie in any of a quantized weight's parts.
    finding.file = locate_element(checkpoint.at(checkpoint.roots_of(region.tensor).front()), 0).file;
    return;
  }
  const Place first = locate_element(tensor, region.first_element());
  const Place last = locate_element(tensor, region.last_element());
  finding.file = first.file;
  finding.offset = first.offset;
  // The pieces of a tensor can lie anywhere, and in any order.
  const std::uint64_t units =
      region.last_element() / tensor.values_per_unit() - region.first_element() / tensor.values_per_unit();
  const bool is_in_order =
      first.offset != unknown && last.file == first.file && last.offset == first.offset + units * tensor.unit_bytes();
  finding.length = is_in_order ? (units + 1) * tensor.unit_bytes() : unknown;
}

}  // namespace

void locate_findings(Checkpoint& checkpoint) {
  std::unordered_map<std::string_view, std::size_t> by_name;
  for (Finding& finding : checkpoint.findings) {
    if (finding.regions.empty() && finding.element != unknown && !finding.tensors.empty()) {
      for (std::size_t i = by_name.empty() ? 0 : checkpoint.tensors.size(); i < checkpoint.tensors.size(); ++i)
        by_name.emplace(checkpoint.tensors[i].name, i);
      const auto found = by_name.find(finding.tensors.front());
      if (found == by_name.end()) continue;
      const Tensor& tensor = checkpoint.tensors[found->second];
      if (finding.element < tensor.element_count)
        finding.regions = {{found->second, tensor.name, tensor.shape, unknown, finding.element, finding.element + 1}};
    }
    if (finding.regions.empty()) continue;
    const Region& region = finding.regions.front();
    if (!finding.tensors.empty() && region.name == finding.tensors.front())
      finding.index = coordinates_of(region.first_element(), region.shape);
    if (finding.file.empty()) set_bytes(checkpoint, region, finding);
  }
}

}  // namespace lens::core
