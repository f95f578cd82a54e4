#pragma once

#include "catalog/checkpoint.hpp"
#include "scan/analyzers.hpp"

namespace lens::core {

// Shows each analyzer the whole checkpoint, on instances that have imported every tally. Gives tied tensors their
// metrics.
void summarize(Checkpoint& checkpoint, const TensorInfos& infos, const AnalyzerSet& analyzers, Instances& instances);

}  // namespace lens::core
