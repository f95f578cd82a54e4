// What a run of zeros says on its own, given the tensor that it lies in.
#pragma once

#include <cmath>
#include <lens/vocabulary/tags.hpp>

#include "record.hpp"

namespace lens::runs {

enum class Shape {
  natural,     // chance, a pattern or sparsity explains it
  whole,       // all of the tensor
  rows,        // begins and ends with rows
  end_of_row,  // the start or the end of one row
  ragged,      // cuts through rows
  in_vector,   // has no rows to be held against
};

struct Zeros {
  Tensor tensor;
  Run run;
  std::optional<FileRange> range;
  Shape shape = Shape::natural;
  bool is_in_dense_weight = false;  // where nothing healthy leaves a ragged run
  bool is_alone = false;            // the tensor has no other long run
  double chance_bytes = 0;          // by how much its own zeros may have lengthened it at one end

  [[nodiscard]] bool starts_tensor() const { return run.begin == 0; }
  [[nodiscard]] bool ends_tensor() const { return run.end == tensor.element_count(); }
  [[nodiscard]] bool is_inner() const { return !starts_tensor() && !ends_tensor(); }
  [[nodiscard]] std::uint64_t bytes() const {
    if (is_block_type(tensor)) return range ? range->end - range->begin : 0;
    return run.size() * width_of(tensor);
  }
};

// The record's runs of zeros, in order. The tensor must have been measured.
inline std::vector<Zeros> zeros_of(const Checkpoint& checkpoint, const Tensor& tensor, const Record& record,
                                   const Limits& limits) {
  // More ragged runs than this are a banded or block-sparse matrix, unless they keep to pages.
  constexpr std::ptrdiff_t most_ragged = 8;
  const Rows rows(tensor);
  // The share of the zeros that the tensor has apart from its runs, and that may lengthen a run by chance.
  const auto count = static_cast<double>(tensor.element_count());
  const auto in_runs = static_cast<double>(record.totals.zeros_in_runs);
  const double sparsity = checkpoint.metric(tensor, "sparsity").value();
  const double density = std::clamp((sparsity * count - in_runs) / std::max(count - in_runs, 1.0), 0.0, 0.999);
  // The most zeros in a row that have at least this probability.
  const auto streak = [&](double probability) { return std::log(probability) / std::log(std::max(density, 1e-6)); };
  const bool is_patterned = tensor.has_tag(tag::mask) || density > limits.sparse || record.totals.runs_left_out > 0 ||
                            rows.has_columns(record.runs);
  // If the other zeros are all pruned or padded columns, they reach this far into each row.
  const bool may_have_columns = !rows.is_single() && checkpoint.metric(tensor, "slice_zero_columns") != 0.0;
  const double columns = may_have_columns ? density * static_cast<double>(rows.length()) : 0;
  const auto shape_of = [&](const Run& run) {
    if (run.size() == tensor.element_count()) return Shape::whole;
    if (is_patterned || static_cast<double>(run.size()) <= streak(1e-12)) return Shape::natural;
    if (rows.is_single()) return Shape::in_vector;
    if (static_cast<double>(rows.overhang(run)) <= columns + streak(1e-12)) return Shape::rows;
    return rows.is_end_of_one(run) ? Shape::end_of_row : Shape::ragged;
  };

  std::vector<Zeros> all;
  for (const Run& run : record.runs) {
    if (run.bits != 0) continue;
    all.push_back({.tensor = tensor,
                   .run = run,
                   .range = file_range(checkpoint, tensor, run),
                   .shape = shape_of(run),
                   .is_alone = record.totals.zero_runs <= 1,
                   .chance_bytes = streak(1e-3) * static_cast<double>(width_of(tensor))});
  }
  // Rounding to a few bits makes many zeros, but no runs of them.
  const double dense = is_block_type(tensor) ? limits.sparse : limits.dense;
  const bool is_dense_weight = tensor.is_floating() && !tensor.has_tag(tag::packed) &&
                               tensor.bucket() != bucket::optimizer && tensor.bucket() != bucket::buffer &&
                               density <= dense && record.totals.constants_in_runs == 0 &&
                               std::ranges::count(all, Shape::ragged, &Zeros::shape) <= most_ragged;
  for (Zeros& zeros : all) zeros.is_in_dense_weight = is_dense_weight;
  return all;
}

}  // namespace lens::runs
