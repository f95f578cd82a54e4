// Tells a matrix or a scale that was initialized to zero from one whose values were lost.
#include <algorithm>

#include "checkpoint_metrics.hpp"

namespace lens::stats {

void find_zero_starts(Checkpoint& checkpoint, Peers& peers) {
  constexpr double nearly_all = 0.99;
  const bool has_live_weight = std::ranges::any_of(checkpoint.tensors(), [&](const Tensor& tensor) {
    return tensor.in_global() && checkpoint.metric(tensor, "sparsity").value_or(1) < nearly_all;
  });
  checkpoint.for_each_tensor([&](const Tensor& tensor) {
    if (checkpoint.metric(tensor, "sparsity") != 1.0) return;
    const Sample role = peers.others_of_role(tensor, Peers::sparsity);
    const Sample bucket = peers.of_bucket(tensor, Peers::sparsity);
    // All norm scales of a healthy model may be zero, but not most of its matrices.
    const bool is_model_live = tensor.rank() == 1 ? has_live_weight : bucket.median() < nearly_all;
    const bool are_constant = is_model_live && tensor.rank() == 1 && bucket.size() > 2 &&
                              peers.of_bucket(tensor, Peers::deviation).max() == 0;
    // Scales that are offsets from 1 all start at zero. In a ResNet, one in each block does, which is over a quarter.
    const bool are_many_zero = bucket.quantile(0.75) == 1;
    const std::size_t layers = is_model_live && role.min() == 1 ? role.size() + 1 : 0;
    checkpoint.set_metric(tensor, "zero_layers", static_cast<double>(layers));
    checkpoint.set_metric(tensor, "is_untrained_scale", are_constant ? 1 : 0);
    checkpoint.set_metric(tensor, "is_zero_start_scale", are_constant && are_many_zero ? 1 : 0);
  });
}

}  // namespace lens::stats
