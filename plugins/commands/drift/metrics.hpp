// Sets the metrics that the rules judge, in this order.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "run.hpp"

namespace lens::drift {

std::vector<MetricSpec> metric_specs();

// How fast each tensor has moved of late.
class Paces {
 public:
  // Moves are compared as absolute distances, since relative ones are huge at first for whatever starts at zero.
  struct PastMove {
    Reach reach;
    double distance;
    double jump;
  };

  // For each interval in turn. Also fills in its `model_jump` and `model_pace`.
  void set_jump_metrics(const Run& run, Interval& interval);

 private:
  std::vector<std::vector<PastMove>> pasts_;  // by track
  std::vector<double> model_jumps_;
};

// Each stretch of stillness is described once, at its first interval.
void set_stillness_metrics(const Run& run);
// The same for the newest interval of a run that goes on. `is_still` says, by track, which stood still before it.
void set_stillness_metrics(const Run& run, const Interval& newest, std::vector<bool>& is_still);

// Once the intervals before this one are judged.
void set_model_metrics(const Run& run, std::size_t interval);

}  // namespace lens::drift
