#include "inventory.hpp"

#include <algorithm>
#include <lens/vocabulary/tags.hpp>
#include <map>

#include "lib/footprint/footprint.hpp"

namespace lens::tree {
namespace {

using alignment::shape_of;

std::string within_module(std::string_view part, std::string_view weight) {
  const std::string_view module = weight.substr(0, weight.rfind('.') + 1);
  return std::string(part.starts_with(module) ? part.substr(module.size()) : part);
}

Weight describe(const Member& tensor, footprint::ByteCounter& counter) {
  const footprint::Share share = counter.count(tensor);
  const bool has_parameters = share.tied_to.empty() && !tensor.is_side() && tensor.bucket() != bucket::optimizer;
  Weight weight{.name = std::string(tensor.name()),
                .dtype = std::string(tensor.dtype_name()),
                .shape = shape_of(tensor),
                .bytes = share.bytes,
                .parameters = has_parameters ? tensor.element_count() : 0,
                .scheme = std::string(tensor.scheme()),
                .note = std::string(tensor.note()),
                .tied_to = std::string(share.tied_to),
                .is_lost = tensor.is_lost()};
  for (const Member& part : counter.parts_of(tensor)) {
    weight.is_lost = weight.is_lost || part.is_lost();
    weight.parts.push_back({within_module(part.name(), weight.name), std::string(part.dtype_name()), shape_of(part),
                            share.part_bytes[weight.parts.size()]});
  }
  weight.is_undecodable = !tensor.is_readable() && !weight.is_lost && !weight.note.empty();
  return weight;
}

}  // namespace

void Total::add(const Weight& weight) {
  ++tensors;
  bytes += weight.bytes;
  parameters += weight.parameters;
  if (weight.parameters > 0) parameter_bytes += weight.bytes;
}

std::optional<double> Total::bits_per_parameter() const {
  if (parameters == 0) return std::nullopt;
  return 8 * static_cast<double>(parameter_bytes) / static_cast<double>(parameters);
}

std::vector<Weight> selected_weights(const Input& input) {
  footprint::ByteCounter counter(input);
  std::vector<Weight> weights;
  for (const Member& tensor : input.weights()) {
    if (tensor.is_selected()) weights.push_back(describe(tensor, counter));
  }
  if (weights.empty() && input.tensor_count() > 0) {
    throw unsupported("no tensor is selected. Run `lens tree` without --include and --exclude to see the names");
  }
  return weights;
}

Total total_of(const std::vector<Weight>& weights) {
  Total total;
  for (const Weight& weight : weights) total.add(weight);
  return total;
}

std::vector<Total> totals_by_type(const std::vector<Weight>& weights) {
  std::map<std::string_view, Total> by_type;
  for (const Weight& weight : weights) by_type[weight.type()].add(weight);
  std::vector<Total> totals;
  for (auto& [type, total] : by_type) {
    total.type = type.empty() ? "unknown" : type;
    totals.push_back(std::move(total));
  }
  std::ranges::stable_sort(totals, std::greater(), &Total::bytes);
  return totals;
}

}  // namespace lens::tree
