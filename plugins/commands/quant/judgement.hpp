// Reports what needs no threshold, and runs the rules.
#pragma once

#include "measure.hpp"

namespace lens::quant {

void judge(const Inputs& inputs, const Outcome& outcome, const Measurement& measurement);

}  // namespace lens::quant
