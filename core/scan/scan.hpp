// The one pass: every selected tensor, through every analyzer, on every worker.
#pragma once

#include "catalog/checkpoint.hpp"
#include "cluster/cluster.hpp"
#include "scan/analyzers.hpp"

namespace lens::core {

// Sets the tensors' states and metrics and the checkpoint's summaries, and adds the findings that reading proves.
// A tensor that cannot be read does not stop the others.
void scan(Checkpoint& checkpoint, const AnalyzerSet& analyzers, const Crew& crew);

// Checks what can be checked without reading weights.
void scan_headers(Checkpoint& checkpoint, const AnalyzerSet& analyzers, const Crew& crew);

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
                std::vector<PairScan>& pairs, const Crew& crew);

}  // namespace lens::core
