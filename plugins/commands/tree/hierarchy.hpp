// Arranges weights by the segments of their names.
#pragma once

#include <string>
#include <vector>

#include "inventory.hpp"

namespace lens::tree {

// What follows this many segments of a name stays in one piece, which bounds every recursion over the tree.
inline constexpr std::size_t max_segments = 48;

struct Node {
  std::string name;
  std::uint64_t count = 1;  // the siblings that it stands for
  // These three take in all copies: its own, and those of the nodes above it.
  std::uint64_t bytes = 0;
  std::uint64_t tensors = 0;
  std::vector<std::uint64_t> part_bytes = {};
  const Weight* weight = nullptr;   // of a leaf: one of its copies
  std::string tied_to = {};         // with `*` for numbers, if the copies are tied to different tensors
  std::vector<Node> children = {};  // the largest first
};

struct Arrangement {
  bool folds = true;
  std::size_t depth = SIZE_MAX;  // the levels below the root that are kept
};

// The leaves point into `weights`.
Node arrange(const std::vector<Weight>& weights, const Arrangement& arrangement);

}  // namespace lens::tree
