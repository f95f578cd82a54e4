// The metrics of `frozen-tensor`: for how long a tensor stands still, and whether it could have been expected to move.
#pragma once

#include "run.hpp"

namespace lens::drift {

// Each stretch of stillness is described once, at its first interval.
void set_stillness_metrics(const Run& run);

}  // namespace lens::drift
