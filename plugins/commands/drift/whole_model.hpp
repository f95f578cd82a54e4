// The metrics of `diverged`, `stalled-run` and `same-weights`: what the model did as a whole, and what the logs say.
#pragma once

#include "run.hpp"

namespace lens::drift {

// After `set_jump_metrics`, and once the intervals before this one are judged.
void set_model_metrics(const Run& run, std::size_t interval);

}  // namespace lens::drift
