// Tells an output layer that was started at zero from one whose values were lost.
#pragma once

#include <lens/sdk/analyzer.hpp>

namespace lens::stats {

// Sets `is_new_head` for every matrix that is all zeros.
void find_new_heads(Checkpoint& checkpoint);

}  // namespace lens::stats
