// Tensor parallelism: each rank holds an equal slice of a weight, and the weight's name says along which axis.
#pragma once

#include "lib/ranks/rank_set.hpp"

namespace ranks {

struct Cut {
  std::optional<std::size_t> axis = {};  // nothing if every rank holds all of it
  std::uint64_t blocks = 1;              // a gate and its up projection are fused, and each is cut by itself
  std::uint64_t repeats = 1;             // how many ranks in a row hold the same slice
};

struct Holder {
  const RankFile* file;
  const PartTensor* tensor;  // null if the file lacks it
};

// `holders` has one for each of `ranks`, in their order, and then as many for each further copy.
void join_cut(RankSet& set, const std::string& name, const std::vector<Holder>& holders, std::size_t ranks,
              const Cut& cut);

}  // namespace ranks
