// How far a tensor's variance and root mean square lie from those of the same role in other layers.
#pragma once

#include "peers.hpp"

namespace lens::stats {

// Sets the metrics under "Among its peers" in docs/metrics.md. It reads `trend_rms`, so that must be set first.
void compare_with_peers(Checkpoint& checkpoint, Peers& peers);

}  // namespace lens::stats
