#pragma once

#include <lens/sdk/analyzer.hpp>

namespace lens::quantization {

// Tells the zero scale of a block of zeros from one that erases values. It reads nothing: it compares the counts of
// zeros that `stats` has made of a weight's codes and of its scales.
struct Scales {
  struct State {};

  static AnalyzerSpec spec();
  static bool wants(const Tensor& /*tensor*/) { return false; }
  static void update(State& /*state*/, const lens::Block& /*block*/) {}
  static void merge(State& /*state*/, const State& /*next*/) {}
  static void finish(const State& /*state*/, const Tensor& /*tensor*/, Metrics& /*metrics*/) {}
  static void finish_checkpoint(Checkpoint& checkpoint);
};

}  // namespace lens::quantization
