#pragma once

#include "model/checkpoint.hpp"
#include "scan/analyzers.hpp"

namespace lens::core {

// An undefined summary for the whole, and for each bucket and component that the checkpoint has.
void add_empty_summaries(Checkpoint& checkpoint, const AnalyzerSet& analyzers);

// Shows each analyzer the whole checkpoint, on instances that have imported every tally. Gives tied tensors their
// metrics.
void summarize(Checkpoint& checkpoint, const AnalyzerSet& analyzers, Instances& instances, unsigned workers);

}  // namespace lens::core
