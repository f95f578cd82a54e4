// What a tensor's largest values stand out from, and what may have put them there.
#pragma once

#include <algorithm>
#include <cmath>
#include <lens/sdk/analyzer.hpp>

#include "burst.hpp"
#include "flipped_bit.hpp"

namespace lens::corruption {

// A power of ten as any dtype rounds it, or the largest number of F16, BF16 or F32.
inline bool is_round(double magnitude) {
  const double digits = std::log10(std::max(magnitude, 1.0));
  return std::abs(digits - std::round(digits)) < 0.002 || magnitude == 65504 || magnitude > 3.389e38;
}

// Sets the metrics about the largest values, if the tensor has a finite one.
inline void describe_outliers(Checkpoint& checkpoint, const Tensor& tensor) {
  constexpr double least_gap_of_a_flip = 10;
  constexpr std::uint64_t shortest_column = 32;
  constexpr double largest_datum = 1e15;
  const auto metric = [&](std::string_view name) { return checkpoint.metric(tensor, name).value_or(0); };
  const auto set = [&](std::string_view name, double value) { checkpoint.set_metric(tensor, name, value); };
  const std::optional<double> peak = checkpoint.metric(tensor, "max_abs");
  if (!peak) return;
  const double min = metric("min");
  const double max = metric("max");
  const double p99 = metric("p99_abs");
  const double gap_floor = metric("gap_floor");
  const double gap_ratio = metric("gap_ratio");
  const auto outliers = static_cast<std::uint64_t>(metric("gap_count"));

  // A burst in a short tensor reaches into its top 1%, and in a sparse tensor the 99th percentile is zero.
  const double bulk = p99 > 0 ? std::min(p99, gap_floor) : gap_floor;
  const bool fill_a_column = tensor.rank() == 2 && outliers >= shortest_column && outliers == tensor.shape().front();
  set("bulk", bulk);
  set("has_round_min", -min == *peak && is_round(*peak) ? 1 : 0);
  set("has_large_column", fill_a_column && *peak < largest_datum ? 1 : 0);

  const bool is_negative = -min > max;
  const Outlier outlier{.value = is_negative ? min : max,
                        .others_from = std::max(0.0, is_negative ? -max : min),
                        .others_to = gap_floor,
                        .bulk = bulk};
  const bool is_lone = outliers == 1 && gap_ratio >= least_gap_of_a_flip;
  const std::optional<FlippedBit> flip = is_lone ? flipped_bit(tensor.dtype(), outlier) : std::nullopt;
  set("flip_ratio", flip && *peak >= least_spike ? gap_ratio : 0);
  if (!flip) return;
  set("flipped_bit", flip->bit);
  set("unflipped_value", flip->original);
}

}  // namespace lens::corruption
