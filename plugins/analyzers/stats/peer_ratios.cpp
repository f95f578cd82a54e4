// How far a tensor's variance and root mean square lie from those of the same role in other layers.
#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "checkpoint_metrics.hpp"

namespace lens::stats {
namespace {

// A bucket with fewer tensors cannot tell which of two peers is the odd one.
constexpr std::size_t fewest_in_bucket = 3;

// A quotient that overflows is still a large one, and not undefined.
double ratio(double a, double b) { return std::min(a / b, DBL_MAX); }
double factor_between(double a, double b) { return std::max(ratio(a, b), ratio(b, a)); }

// Random bytes, or bytes that are out of step.
bool is_garbled(const Checkpoint& checkpoint, const Tensor& tensor) {
  return checkpoint.metric(tensor, "p99_abs") > 1e3 && checkpoint.metric(tensor, "octaves") > 6.0;
}

bool is_uniform(const Checkpoint& checkpoint, const Tensor& tensor) {
  return checkpoint.metric(tensor, "max_abs").value_or(0) <
         uniform_reach * checkpoint.metric(tensor, "rms").value_or(0);
}

// PyTorch draws a layer's weights evenly from within one over the root of its inputs. A wrong scale would move that
// end.
bool is_as_drawn(const Checkpoint& checkpoint, const Tensor& tensor) {
  if (tensor.bucket() != bucket::kernel || tensor.rank() < 2 || !is_uniform(checkpoint, tensor)) return false;
  const double inputs = static_cast<double>(tensor.element_count()) / static_cast<double>(tensor.shape().front());
  const double reach = checkpoint.metric(tensor, "max_abs").value_or(0) * std::sqrt(inputs);
  return reach > 0.95 && reach < 1.005 && checkpoint.metric(tensor, "octaves") > 1.0;
}

// The layers of one role. One whose output is never used gets no gradient, and stays as it was drawn.
struct RoleState {
  std::size_t all = 0;
  std::atomic<std::size_t> as_drawn = 0;
  std::atomic<bool> is_unsettled = false;
};

// An undefined metric is NaN here, and makes what is computed from it undefined too.
class Comparison {
 public:
  Comparison(Checkpoint& checkpoint, Peers& peers, const Tensor& tensor)
      : checkpoint_(checkpoint),
        peers_(peers),
        tensor_(tensor),
        p99_(metric("p99_abs")),
        trend_rms_(checkpoint.metric(peers.original_of(tensor), "trend_rms")) {}

  void compare_variance() {
    const Sample role = peers_.others_of_role(tensor_, Peers::variance);
    const double variance = metric("variance");
    const double typical = (role.size() > 0 ? role : peers_.of_bucket(tensor_, Peers::variance)).median();
    const double trend = std::pow(trend_rms_.value_or(0), 2);
    const double highest = role.size() > 0 ? std::max(role.max(), trend) : typical;
    const bool is_from_outliers = p99_ > 0 && p99_ < metric("std");
    const bool is_comparable =
        typical > 0 && !is_from_outliers && !(role.size() == 1 && is_pair_far_below_bucket(variance, typical));
    set("peer_variance", typical);
    set("variance_lead", is_comparable ? ratio(variance, highest) : 0);
    if (typical > 0) set("variance_off_trend", ratio(variance, trend > 0 ? trend : typical));
  }

  void compare_rms() {
    const Sample role = peers_.others_of_role(tensor_, Peers::rms);
    const double rms = metric("rms");
    const double typical = role.median();
    if (role.size() < 2 && peers_.of_bucket(tensor_, Peers::rms).size() < fewest_in_bucket) return set("rms_lead", 0);
    if (std::isnan(rms) || role.size() == 0) return;
    if (rms == 0 || typical == 0) return set("rms_lead", 0);

    const double trend = trend_rms_.value_or(typical);
    const double lead = std::max(ratio(rms, std::max(role.max(), trend)), ratio(std::min(role.min(), trend), rms));
    const bool is_from_outliers = rms > typical && (rms > 3 * metric("gap_floor") || (p99_ > 0 && p99_ < 0.9 * rms));
    const bool is_comparable = !is_from_outliers && (role.size() > 1 || is_further_from_bucket(rms, typical));
    set("rms_factor", factor_between(rms, typical));
    set("rms_lead", is_comparable ? lead : 0);
    set("rms_off_trend", std::min(factor_between(rms, typical), factor_between(rms, trend)));
  }

  // Where some layers have vanished, others are on their way. Those and garbled ones say nothing of a sound one's
  // scale.
  void excuse_unless_large() {
    constexpr double largest_usual_rms = 1;
    if (tensor_.bucket() != bucket::kernel || !(metric("rms") > largest_usual_rms)) excuse();
  }

  void excuse() {
    set("variance_lead", 0);
    set("rms_lead", 0);
  }

 private:
  [[nodiscard]] double metric(std::string_view name) const { return checkpoint_.metric(tensor_, name).value_or(NAN); }
  void set(std::string_view name, double value) { checkpoint_.set_metric(tensor_, name, value); }

  // Then the smaller of the two is the odd one.
  bool is_pair_far_below_bucket(double variance, double other) {
    return peers_.of_bucket(tensor_, Peers::variance).size() >= fewest_in_bucket &&
           3 * std::pow(variance * other, 0.25) < peers_.of_bucket(tensor_, Peers::deviation).median();
  }

  // By a factor of 2 more than its only peer.
  bool is_further_from_bucket(double rms, double other) {
    const double median = peers_.of_bucket(tensor_, Peers::rms).median();
    return std::abs(std::log(rms / median)) > std::abs(std::log(other / median)) + std::numbers::ln2;
  }

  Checkpoint& checkpoint_;
  Peers& peers_;
  const Tensor& tensor_;
  double p99_;
  std::optional<double> trend_rms_;
};

}  // namespace

void compare_with_peers(Checkpoint& checkpoint, Peers& peers) {
  std::vector<RoleState> roles(peers.role_count());
  for (const Tensor& tensor : checkpoint.tensors()) ++roles[peers.role_of(tensor)].all;
  checkpoint.for_each_tensor([&](const Tensor& tensor) {
    RoleState& role = roles[peers.role_of(tensor)];
    if (is_as_drawn(checkpoint, tensor)) ++role.as_drawn;
    if (has_vanished(checkpoint, tensor) || is_garbled(checkpoint, tensor)) role.is_unsettled = true;
  });
  checkpoint.for_each_tensor([&](const Tensor& tensor) {
    // A tensor that is empty or was not read has no sparsity.
    if (!tensor.is_floating() || !checkpoint.metric(tensor, "sparsity")) return;
    Comparison comparison(checkpoint, peers, tensor);
    comparison.compare_variance();
    comparison.compare_rms();
    const RoleState& role = roles[peers.role_of(tensor)];
    if (role.is_unsettled) comparison.excuse_unless_large();
    if (role.as_drawn == 0) return;
    if (is_as_drawn(checkpoint, tensor)) comparison.excuse();
    if (role.as_drawn + 1 == role.all && !is_uniform(checkpoint, tensor)) comparison.excuse_unless_large();
  });
}

}  // namespace lens::stats
