// A pass on several ranks: who reads what, and how each learns what the others have measured.
#pragma once

#include "scan/cluster.hpp"
#include "scan/outcome.hpp"
#include "scan/worker.hpp"

namespace lens::core {

using Checkpoints = std::array<Checkpoint*, 2>;

// What a rank has learned from its share, besides the results that lie in the tensors and pairs.
struct RankResults {
  std::array<Outcome, 2> outcomes;
  Tallies tallies;
};

// Whole tensors, balanced by bytes. Those under one checksum or in one compressed stream stay together.
std::vector<std::size_t> share_of(const Checkpoints& checkpoints, const std::vector<Work>& work,
                                  const Cluster& cluster);

// Ranks can pool their results only if this is the same on all.
std::string describe_plan(const std::vector<Work>& work, const PerStream<const AnalyzerSet*>& analyzers);

std::string pack_results(const Checkpoints& checkpoints, const std::vector<Work>& work,
                         const std::vector<std::size_t>& share, const RankResults& results);

// Stores another rank's results in the tensors and pairs, and returns the rest.
RankResults unpack_results(const Checkpoints& checkpoints, const std::vector<Work>& work, std::string_view bytes);

}  // namespace lens::core
