// What the logged losses say about one step of a run.
#pragma once

#include "run.hpp"

namespace lens::drift {

// Stands for a loss that is not finite, since metrics must be.
inline constexpr double worst_loss = 1e300;

struct Losses {
  std::optional<double> before = {};  // the last one logged up to the earlier checkpoint
  std::optional<double> usual = {};   // the median of the last few up to there
  std::optional<double> after = {};   // logged with the later checkpoint
  std::optional<double> later = {};   // the lowest logged with any checkpoint after that

  [[nodiscard]] double rise() const { return before && after ? *after - *before : 0; }
  // A save repeats the last logged loss until there is a new one. If the step `is_fast`, that new one counts.
  [[nodiscard]] bool has_doubled(bool is_fast) const;
  [[nodiscard]] bool has_exploded(bool is_fast) const;
  // The loss fell during the step and stayed near there, or it is nearly back from its rise.
  [[nodiscard]] bool has_recovered() const;
};

Losses losses_of(const Run& run, const Interval& interval);

}  // namespace lens::drift
