// What the rules get to know about each pair, beyond the metrics of the analyzer.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "measure.hpp"

namespace lens::quant {

std::vector<MetricSpec> metric_specs();
void set_metrics(const Outcome& outcome, const Measurement& measurement);

}  // namespace lens::quant
