// Tells a matrix or a scale that was initialized to zero from one whose values were lost.
#pragma once

#include "peers.hpp"

namespace lens::stats {

// Sets `zero_layers`, `is_untrained_scale` and `is_zero_start_scale` for every tensor that is all zeros.
void find_zero_starts(Checkpoint& checkpoint, Peers& peers);

}  // namespace lens::stats
