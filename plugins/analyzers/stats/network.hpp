// What the weight matrices of one network have in common. Peers agree with each other in a model that is wrong
// everywhere, so only these measures show it.
#pragma once

#include "peers.hpp"

namespace lens::stats {

// Sets the `network_` metrics of every floating tensor, from the metrics of single tensors.
void measure_networks(Checkpoint& checkpoint, const Peers& peers);

}  // namespace lens::stats
