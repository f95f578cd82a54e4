// Each adds its findings to the checkpoint.
#pragma once

#include "save.hpp"

namespace lens::training {

// A save that was cut off, or has lost a part. Returns whether it has an optimizer.
bool check_parts(const Save& save, Checkpoint& checkpoint);

struct Progress {
  std::optional<double> step;     // that the trainer has recorded
  std::optional<double> updates;  // that the optimizer has counted
};

// The trainer's step against the optimizer's and the scheduler's, and each rank's against the others'.
Progress check_steps(const Save& save, Checkpoint& checkpoint);
// A save in a subfolder against the one around it.
void check_nested_step(const Save& outer, const Save& inner, Checkpoint& checkpoint);

void check_rates(const Contents& contents, Checkpoint& checkpoint);

// The shapes of the optimizer's moments against those of the weights.
void check_fit(const Contents& contents, Checkpoint& checkpoint);

}  // namespace lens::training
