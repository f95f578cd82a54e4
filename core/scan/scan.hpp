// The one pass: every selected tensor, through every analyzer, on every worker.
#pragma once

#include "catalog/checkpoint.hpp"
#include "scan/analyzers.hpp"

namespace lens::core {

// Sets the tensors' states and metrics and the checkpoint's summaries, and adds the findings that reading proves.
// A tensor that cannot be read does not stop the others.
void scan(Checkpoint& checkpoint, const AnalyzerSet& analyzers, unsigned workers);

// Checks what can be checked without reading weights.
void scan_headers(Checkpoint& checkpoint, const AnalyzerSet& analyzers, unsigned workers);

}  // namespace lens::core
