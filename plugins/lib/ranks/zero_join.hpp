// Cuts the flat vectors of ZeRO's ranks back into parameters.
#pragma once

#include "lib/ranks/rank_set.hpp"

namespace ranks {

// Both are in the order of the ranks. Below stage 3 there is one model file, and there may be none of the optimizer.
void join_zero(RankSet& set, const std::vector<RankFile*>& models, const std::vector<RankFile*>& optimizers);

}  // namespace ranks
