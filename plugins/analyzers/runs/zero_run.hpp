// Holes: stretches of a file that hold zeros where there should be weights.
#pragma once

#include "record.hpp"

namespace lens::runs {

void report_zero_runs(const Checkpoint& checkpoint, const Records& records, const Limits& limits, Reporter& reporter);

}  // namespace lens::runs
