// Gives the rules what they need to know, and reports what needs no threshold.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "measure.hpp"

namespace lens::quant {

std::vector<MetricSpec> metric_specs();

void judge(const Inputs& inputs, const Outcome& outcome, const Measurement& measurement);

}  // namespace lens::quant
