// The one pass: every selected tensor, through every analyzer, on every worker.
#pragma once

#include "catalog/open_files.hpp"
#include "scan/analyzers.hpp"
#include "scan/cluster.hpp"

namespace lens::core {

// Sets the tensors' states and metrics and the checkpoint's summaries, and adds the findings that reading proves.
// A tensor that cannot be read does not stop the others.
void scan(Checkpoint& checkpoint, const AnalyzerSet& analyzers, const Workers& workers);

// Checks what can be checked without reading weights.
void scan_headers(Checkpoint& checkpoint, const AnalyzerSet& analyzers, const Workers& workers);

struct ScanSide {
  Checkpoint& checkpoint;
  const AnalyzerSet* analyzers;  // if given, the checkpoint is also scanned as by `scan`, from the same reads
};

struct PairScan {
  std::array<std::size_t, 2> tensors;  // base and other, of the same shape; one may be `no_tensor`
  std::string argument;
  bool was_compared = false;
  TensorResults results = {};
};

void scan_pairs(const ScanSide& base, const ScanSide& other, const AnalyzerSet& pair_analyzers,
                std::vector<PairScan>& pairs, const Workers& workers);

}  // namespace lens::core
