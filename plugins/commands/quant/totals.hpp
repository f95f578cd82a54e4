#pragma once

#include <map>

#include "entry.hpp"

namespace lens::quant {

// Over some entries, with tied tensors once. Optimizer state takes no part.
struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t quantized = 0;
  std::uint64_t base_bytes = 0;
  std::uint64_t bytes = 0;
  std::uint64_t parameters = 0;  // that `bytes` hold, without padding
  pair_stats::Sums sums;

  void add(const Entry& entry);
  [[nodiscard]] std::optional<double> compression_ratio() const;
  [[nodiscard]] std::optional<double> bits_per_weight() const;
};

Totals total_of(const std::vector<Entry>& entries, std::optional<Status> only = {});
std::map<std::string, Totals> totals_by_component(const std::vector<Entry>& entries);

// Of the quantized weights that were measured, by their module's path up to the layer number.
std::vector<std::pair<std::string, double>> layers_by_sqnr(const std::vector<Entry>& entries);

}  // namespace lens::quant
