// The numbers that both rules and the JSON report get, under the same names.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "summary.hpp"

namespace lens::logits {

struct Metric {
  MetricSpec spec;
  std::optional<double> value;
};

std::vector<Metric> metrics_of(const Summary& summary);

}  // namespace lens::logits
