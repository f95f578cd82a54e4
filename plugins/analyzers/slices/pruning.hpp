#pragma once

#include <bit>

#include "design.hpp"

namespace lens::slices {

// Pruning by magnitude takes the weakest values or lines. Those lie together, as in a head that does little, so it
// leaves bands of any size. But it also leaves single lines, or few values in the others.
class Pruning {
 public:
  Pruning(const Checkpoint& checkpoint, const BandsByTensor& bands) : checkpoint_(checkpoint), bands_(bands) {
    for (const Tensor& tensor : checkpoint.tensors()) {
      for (const Along along : {Along::rows, Along::columns}) {
        if (single_lines(tensor, along) > 0) ++with_single_lines_[{tensor.role(), along}];
      }
    }
  }

  [[nodiscard]] bool explains(const Judged& one, std::size_t role_size) const {
    constexpr double sparse = 0.6;
    const Band& band = one.band;
    if (band.fault == Fault::repeated) return false;
    const Along along = band.axis.along == Along::columns ? Along::columns : Along::rows;
    const auto others = with_single_lines_.find({one.tensor.role(), along});
    const bool is_usual = others != with_single_lines_.end() && others->second > 1 && 4 * others->second >= role_size;
    const double gone = band.fault == Fault::dead ? band.part_of_axis() : 0;
    const bool is_sparse = checkpoint_.metric(one.tensor, "sparsity").value_or(0) - gone > sparse * (1 - gone);
    const bool has_lines = band.fault == Fault::dead && (is_usual || single_lines(one.tensor, along) > 1);
    if (!is_sparse && !has_lines) return false;
    // A rank's share is still next to impossible, unless it is also a head.
    const bool may_be_a_head =
        one.tensor.component() == component::attention && (has_lines || band.fault == Fault::odd);
    return !one.share || !std::has_single_bit(one.share->ranks) || one.share->ranks > 16 || may_be_a_head;
  }

 private:
  // Lines of zeros outside the bands.
  [[nodiscard]] double single_lines(const Tensor& tensor, Along along) const {
    double count =
        checkpoint_.metric(tensor, along == Along::rows ? "slice_zero_rows" : "slice_zero_columns").value_or(0);
    const auto own = count > 0 ? bands_.find(tensor.index()) : bands_.end();
    if (own == bands_.end()) return count;
    for (const Band& band : own->second) {
      if (band.fault == Fault::dead && band.axis.along == along) count -= static_cast<double>(band.size());
    }
    return count;
  }

  const Checkpoint& checkpoint_;
  const BandsByTensor& bands_;
  std::map<std::pair<std::string_view, Along>, std::size_t> with_single_lines_;
};

}  // namespace lens::slices
