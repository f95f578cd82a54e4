// The metrics of `drift-jump`: each move against the tensor's own past, its peers and the model.
#pragma once

#include "run.hpp"

namespace lens::drift {

// Also fills in `Interval::model_jump` and `model_pace`.
void set_jump_metrics(Run& run);

}  // namespace lens::drift
