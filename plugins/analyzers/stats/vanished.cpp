// Weight decay takes the matrices of an unused branch to almost nothing, while the model goes on working.
#include <algorithm>
#include <set>

#include "checkpoint_metrics.hpp"
#include "lib/weights/weights.hpp"

namespace lens::stats {

void find_vanished(Checkpoint& checkpoint) {
  // Below a thousandth of a live matrix. It takes three such, or one that is far smaller still, to rule out a scale
  // that was applied twice.
  constexpr double faint = 1e-3;
  constexpr double beyond_doubt = 2e-5;
  constexpr double usual_rms = 0.05;
  constexpr double below_any_start = 1e-12;
  std::vector<std::pair<const Tensor*, double>> matrices(checkpoint.tensors().size());
  checkpoint.for_each_tensor([&](const Tensor& tensor) {
    if (tensor.bucket() != bucket::kernel || tensor.rank() < 2) return;
    const double rms = checkpoint.metric(tensor, "rms").value_or(0);
    if (rms != 0 && holds_values(tensor) && is_free_weight(tensor)) matrices[tensor.index()] = {&tensor, rms};
  });
  std::erase_if(matrices, [](const auto& entry) { return entry.first == nullptr; });
  double live = 0;
  double lowest = INFINITY;
  for (const auto& [tensor, rms] : matrices) {
    live = std::max(live, std::min(rms, usual_rms));
    lowest = std::min(lowest, rms);
  }
  if (lowest >= faint * live || live < faint * usual_rms || is_untrained(checkpoint)) return;

  std::set<std::string_view> live_roles;
  for (const auto& [tensor, rms] : matrices) {
    if (rms >= faint * live) live_roles.insert(tensor->role());
  }
  // A frozen tower may have been drawn at a tiny scale.
  std::erase_if(matrices, [&](const auto& entry) {
    const auto metric = [&](const char* name) { return checkpoint.metric(*entry.first, name).value_or(0); };
    return entry.second >= faint * live || (metric("network_is_as_drawn") == 1 && metric("network_p99") < faint * live);
  });
  // The last matrix of a branch may have started at zero in every layer.
  std::size_t doubtless = 0;
  for (const auto& [tensor, rms] : matrices) {
    if (rms < below_any_start || tensor->has_tag(tag::branch_input) || live_roles.contains(tensor->role()))
      doubtless += rms < beyond_doubt * live ? 3 : 1;
  }
  if (doubtless < 3) return;
  for (const auto& [tensor, rms] : matrices) checkpoint.set_metric(*tensor, "vanished_factor", live / rms);
  // The scales of the norms in such a branch decay with it.
  for (const Tensor& tensor : checkpoint.tensors()) {
    const double rms = checkpoint.metric(tensor, "rms").value_or(0);
    if (tensor.bucket() == bucket::norm_scale && !tensor.has_tag(tag::centered_scale) && rms > 0 && rms < faint * live)
      checkpoint.set_metric(tensor, "vanished_factor", 1 / rms);
  }
}

}  // namespace lens::stats
