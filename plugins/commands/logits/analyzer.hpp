// The two-input analyzer: turns blocks into positions.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "tally.hpp"

namespace lens::logits {

inline constexpr const char* analyzer_id = "predictions";

// A position must lie within one slab.
inline constexpr std::uint64_t max_vocabulary = LENS_MAX_SLAB_ELEMENTS;

class Predictions {
 public:
  using State = Tally;

  static AnalyzerSpec spec();
  static bool wants(const Tensor& tensor) { return tensor.row_length() <= max_vocabulary; }
  void update(Tally& tally, const Block& reference, const Block& other);
  static void merge(Tally& tally, const Tally& next) { tally.merge(next); }
  static void finish(const Tally& tally, const Tensor& tensor, Metrics& metrics);

 private:
  PositionComparer comparer_;
  // For a row that arrives in parts.
  std::vector<double> reference_row_;
  std::vector<double> other_row_;
};

}  // namespace lens::logits
