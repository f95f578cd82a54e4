// Sets the metrics that the rules judge, in this order.
#pragma once

#include "run.hpp"

namespace lens::drift {

// Also fills in `Interval::model_jump` and `model_pace`.
void set_jump_metrics(Run& run);

// Each stretch of stillness is described once, at its first interval.
void set_stillness_metrics(const Run& run);

// Once the intervals before this one are judged.
void set_model_metrics(const Run& run, std::size_t interval);

}  // namespace lens::drift
