// What each thread of a scan does.
#pragma once

#include <array>

#include "scan/analyzers.hpp"
#include "scan/reading.hpp"
#include "scan/scan.hpp"

namespace lens::core {

// A scan has three sets of analyzers: the base's, the other's and the pair's.
inline constexpr std::size_t pair_stream = 2;
template <class Item>
using PerStream = std::array<Item, 3>;

// One tensor, or two that are read side by side.
struct Work {
  std::array<std::size_t, 2> tensors{no_tensor, no_tensor};
  std::array<bool, 2> is_analyzed{};
  bool is_remote = false;
  PairScan* pair = nullptr;
  Source* stream = nullptr;  // the compressed stream that it lies in, with whatever work is next to it in the list
  std::uint64_t bytes = 0;   // by `bytes_of`
};

struct Pass {
  std::array<Checkpoint*, 2> checkpoints;
  std::array<Reading*, 2> readings;
  PerStream<const AnalyzerSet*> analyzers;
  const std::vector<Work>& work;
};

// For each side, what each worker's instances have exported.
using Tallies = std::array<std::vector<std::vector<std::string>>, 2>;

// As stored, of both sides together, counting no more than `elements` of each.
std::uint64_t bytes_of(const std::array<Checkpoint*, 2>& checkpoints, const Work& work,
                       std::uint64_t elements = unknown);

Tallies run_pass(const Pass& pass, unsigned workers);

}  // namespace lens::core
