// After the scan: the tensors that whole-tensor analyzers ask for, one at a time.
#pragma once

#include "model/checkpoint.hpp"
#include "scan/analyzers.hpp"
#include "scan/cluster.hpp"

namespace lens::core {

// Whether an analyzer with these globs is for this tensor. A quantized weight that fits stands for its parts.
bool asks_for(const std::vector<Glob>& match, const Tensor& tensor, const Checkpoint& checkpoint);

// Sets their metrics, and adds their coverage. One that fails stops there, and makes the checkpoint incomplete.
void measure_whole_tensors(Checkpoint& checkpoint, const AnalyzerSet& analyzers, const Workers& workers);

// Reports list stored tensors, so the codes of a quantized weight show what was measured of it. Rules must have judged
// by now, since they would take the codes for a second weight.
void show_whole_metrics_on_codes(Checkpoint& checkpoint, const std::vector<Metric>& metrics);

}  // namespace lens::core
