// Whether a tensor's infinities are arranged as in a mask or a bound, and not as an overflow leaves them.
#pragma once

#include <algorithm>
#include <lens/sdk/analyzer.hpp>

namespace lens::corruption {

// Sets `may_be_mask` and `is_mask_or_bound`, if the tensor has infinities.
inline void describe_infinities(Checkpoint& checkpoint, const Tensor& tensor) {
  constexpr double largest_beside_infinity = 1e4;  // where values overflowed, others came close to it
  constexpr double longest_bound = 64;
  const auto metric = [&](std::string_view name) { return checkpoint.metric(tensor, name); };
  const double infinities = metric("inf_count").value_or(0);
  if (infinities == 0) return;
  const double negatives = metric("negative_inf_count").value_or(0);
  const auto elements = static_cast<double>(tensor.element_count());
  const bool are_all_infinite = infinities == elements;
  const bool is_vector = tensor.rank() < 2;
  const bool is_modest = metric("max_abs").value_or(0) <= largest_beside_infinity;

  // Minus infinity forbids some choices: among zeros, or at least a row's or a column's worth.
  const double rows = tensor.rank() == 0 ? 1 : static_cast<double>(tensor.shape().front());
  const bool may_be_mask = is_modest && negatives == infinities && !are_all_infinite;
  const bool is_mask =
      may_be_mask && (metric("max_abs") == 0.0 || infinities >= std::max(2.0, std::min(rows, elements / rows)));

  // A bound lies outside the layers, and one or both of its ends are open.
  const bool is_short_beside_model =
      elements <= longest_bound && (is_vector || are_all_infinite) && metric("network_matrices").has_value();
  const bool is_bound = is_modest && tensor.layer() == unknown &&
                        ((is_vector && are_all_infinite) || is_short_beside_model) &&
                        (negatives == 0 || negatives == infinities || 2 * negatives == infinities);

  checkpoint.set_metric(tensor, "may_be_mask", may_be_mask ? 1 : 0);
  checkpoint.set_metric(tensor, "is_mask_or_bound", is_mask || is_bound ? 1 : 0);
}

}  // namespace lens::corruption
