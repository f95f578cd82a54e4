#include "totals.hpp"

#include <algorithm>
#include <lens/vocabulary/tags.hpp>

namespace lens::quant {
namespace {

// `model.layers.3` of `model.layers.3.mlp.weight`, so that an encoder's layers stay apart from a decoder's.
std::string layer_of(const Entry& entry) {
  const std::string& name = entry.name();
  const std::string number = std::to_string(entry.layer);
  for (const char* lead : {".", "_"}) {
    if (const std::size_t at = name.find(lead + number + "."); at != std::string::npos)
      return name.substr(0, at + 1 + number.size());
  }
  return "layer " + number;
}

}  // namespace

void Totals::add(const Entry& entry) {
  if (entry.bucket == bucket::optimizer) return;
  ++tensors;
  if (entry.status == Status::quantized) ++quantized;
  if (entry.base) base_bytes += entry.base->bytes;
  if (!entry.other || entry.other->is_tied) return;
  bytes += entry.other->bytes;
  parameters += entry.base ? entry.base->elements : entry.other->elements;
  if (entry.is_measured() && entry.is_parameter()) sums += entry.result->sums;
}

std::optional<double> Totals::compression_ratio() const {
  if (bytes == 0 || base_bytes == 0) return std::nullopt;
  return static_cast<double>(base_bytes) / static_cast<double>(bytes);
}

std::optional<double> Totals::bits_per_weight() const {
  if (parameters == 0) return std::nullopt;
  return 8 * static_cast<double>(bytes) / static_cast<double>(parameters);
}

Totals total_of(const std::vector<Entry>& entries, std::optional<Status> only) {
  Totals totals;
  for (const Entry& entry : entries) {
    if (!only || entry.status == only) totals.add(entry);
  }
  return totals;
}

std::map<std::string, Totals> totals_by_component(const std::vector<Entry>& entries) {
  std::map<std::string, Totals> components;
  for (const Entry& entry : entries) {
    if (entry.bucket != bucket::optimizer) components[entry.component].add(entry);
  }
  return components;
}

std::vector<std::pair<std::string, double>> layers_by_sqnr(const std::vector<Entry>& entries) {
  std::map<std::string, Totals> totals;
  for (const Entry& entry : entries) {
    if (entry.status == Status::quantized && entry.layer != unknown) totals[layer_of(entry)].add(entry);
  }
  std::vector<std::pair<std::string, double>> layers;
  for (const auto& [name, total] : totals) {
    if (const auto sqnr = total.sums.sqnr_db()) layers.emplace_back(name, *sqnr);
  }
  std::ranges::stable_sort(layers, {}, &std::pair<std::string, double>::second);
  return layers;
}

}  // namespace lens::quant
