// The metrics that take more than one tensor to compute. They are derived from those of single tensors.
#pragma once

#include "peers.hpp"

namespace lens::stats {

// In standard deviations. A uniform draw ends at 1.73, and soon spreads once it is trained.
inline constexpr double uniform_reach = 1.9;

// Sets `vanished_factor`. It reads the `network_` metrics, and the tensors that it marks are no peers of others.
void find_vanished(Checkpoint& checkpoint);
// Sets `trend_rms` and `is_end_layer`.
void set_trends(Checkpoint& checkpoint, const Peers& peers);
// Sets the metrics under "Among its peers" in docs/metrics.md. It reads `trend_rms`, so that must be set first.
void compare_with_peers(Checkpoint& checkpoint, Peers& peers);
// Sets the `network_` metrics of every floating tensor.
void measure_networks(Checkpoint& checkpoint, const Peers& peers);
// Sets `is_new_head` for every matrix that is all zeros, and `is_initial_zero` for embeddings and norm scales too.
void find_initial_zeros(Checkpoint& checkpoint);
// Sets `zero_layers`, `is_untrained_scale` and `is_zero_start_scale` for every tensor that is all zeros.
void find_zero_starts(Checkpoint& checkpoint, Peers& peers);

bool is_untrained(const Checkpoint& checkpoint);

}  // namespace lens::stats
