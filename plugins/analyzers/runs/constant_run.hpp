// One value other than zero, over and over, in a weight that is otherwise varied.
#pragma once

#include <lens/vocabulary/tags.hpp>

#include "record.hpp"

namespace lens::runs {

// A few rows of one code are padding or dead channels: 0x88888888 is how 4-bit weights spell zero. So a run counts if
// it ignores the rows, or if runs make up much of the tensor.
inline std::vector<Run> foreign_constants(const Tensor& tensor, const Record& record, const Limits& limits) {
  constexpr std::uint64_t chance_bytes = 64;
  constexpr double least_varied = 0.9;
  const Record::Totals& totals = record.totals;
  const auto count = static_cast<double>(tensor.element_count());
  const double rest = 1 - static_cast<double>(totals.constants_in_runs + totals.zeros_in_runs) / count;
  const Rows rows(tensor);
  if (!is_weight(tensor) || tensor.has_tag(tag::mask) || rows.is_single() || rows.has_columns(record.runs)) return {};
  if (totals.runs_left_out > 0 || totals.varied_share == 0 || totals.varied_share < least_varied * rest) return {};

  const bool is_much =
      !is_token_table(tensor) && static_cast<double>(totals.constants_in_runs) >= limits.constant_share * count;
  std::vector<Run> found;
  for (const Run& run : record.runs) {
    const bool is_ragged = rows.overhang(run) * width_of(tensor) > chance_bytes && !rows.is_end_of_one(run);
    if (run.bits != 0 && (is_ragged || is_much)) found.push_back(run);
  }
  return found;
}

inline void report_constant_run(const Checkpoint& checkpoint, const Tensor& tensor, const Record& record,
                                const Limits& limits, Reporter& reporter) {
  const std::vector<Run> found = foreign_constants(tensor, record, limits);
  // A fill of 0xFF bytes is NaN, which has a rule of its own.
  const auto count_of = [&](const char* metric) { return checkpoint.metric(tensor, metric).value_or(0); };
  if (found.empty() || count_of("nan_count") + count_of("inf_count") > 0) return;
  const Run& run = *std::ranges::max_element(found, {}, &Run::size);
  std::string message =
      fmt::format("{} consecutive elements ({:.3g}% of the tensor) are all 0x{:0{}X}, among values that otherwise vary",
                  run.size(), 100.0 * static_cast<double>(run.size()) / static_cast<double>(tensor.element_count()),
                  run.bits, 2 * width_of(tensor));
  if (found.size() > 1) message += fmt::format(" (the longest of {} such runs)", found.size());
  message += ": a buffer was probably filled and never written";
  double elements = 0;
  for (const Run& each : found) elements += static_cast<double>(each.size());
  reporter.add({.rule = rule_id::constant_run,
                .message = message,
                .element = run.begin,
                .size = elements,
                .regions = {{tensor.index(), unknown, run.begin, run.end}}},
               {tensor}, file_range(checkpoint, tensor, run));
}

}  // namespace lens::runs
