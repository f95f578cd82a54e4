#include "rescaling.hpp"

#include <algorithm>
#include <lens/vocabulary/tags.hpp>

#include "cost.hpp"

namespace lens::quant {
namespace {

bool declares(const std::vector<Entry>& entries, bool Operand::*method) {
  return std::ranges::any_of(
      entries, [&](const Entry& entry) { return entry.other && !entry.other->is_undecodable && *entry.other.*method; });
}

// A factor that leaves a norm goes into the weights of its layer, and never into an embedding, which training and
// rotations do change. So the norm and the weights move by about as much.
bool looks_rescaled(const std::vector<Entry>& entries) {
  constexpr double least_weight_move = 0.25;  // as a share of the norm's
  constexpr double least_norm_move = 0.1;     // as a share of the steadiest weight's
  struct Moves {
    double least = HUGE_VAL;
    double most = 0;
  };
  std::map<std::uint64_t, Moves> weight_moves;
  for (const Entry& entry : entries) {
    if (entry.bucket == bucket::embedding && entry.is_altered()) return false;
    if (entry.status != Status::quantized || !entry.is_measured() || entry.layer == unknown) continue;
    const double move = entry.result->sums.rel_l2().value_or(0);
    Moves& moves = weight_moves[entry.layer];
    moves = {std::min(moves.least, move), std::max(moves.most, move)};
  }
  std::size_t layers = 0;
  for (const Entry& entry : entries) {
    if (entry.bucket != bucket::norm_scale || !entry.is_altered()) continue;
    const auto layer = weight_moves.find(entry.layer);
    const double move = entry.result->sums.rel_l2().value_or(0);
    if (layer == weight_moves.end() || layer->second.most < least_weight_move * move ||
        move < least_norm_move * layer->second.least) {
      continue;
    }
    ++layers;
    weight_moves.erase(layer);
  }
  return layers > weight_moves.size() && (layers >= 2 || weight_moves.empty());
}

// The geometric mean of the factors, if they are log-normal. A few large ones make it smaller, not larger.
double typical_gain(const pair_stats::Sums& sums) {
  return static_cast<double>(sums.product / sums.base_squares) * sums.cosine().value_or(0);
}

}  // namespace

Rescaling rescaling_of(const std::vector<Entry>& entries) {
  if (declares(entries, &Operand::is_rotated)) return Rescaling::rotated;
  if (declares(entries, &Operand::is_rescaled) || declares(entries, &Operand::scales_input)) return Rescaling::declared;
  return looks_rescaled(entries) ? Rescaling::inferred : Rescaling::none;
}

Factors::Factors(const Outcome& outcome) : is_rescaled_(outcome.rescaling != Rescaling::none) {
  bool has_altered_norm = false;
  for (const Entry& entry : outcome.entries) {
    const bool is_norm = entry.bucket == bucket::norm_scale;
    if (!entry.is_measured() || entry.layer == unknown || (!is_norm && entry.bucket != bucket::kernel)) continue;
    are_norms_kept_ |= is_norm;
    has_altered_norm |= is_norm && entry.is_altered();
    if (entry.result->sums.base_squares == 0 || (!is_norm && entry.status != Status::quantized)) continue;
    Layer& layer = layers_[entry.layer];
    std::optional<double>& least = is_norm ? layer.least_norm_gain : layer.least_weight_gain;
    least = std::min(least.value_or(HUGE_VAL), typical_gain(entry.result->sums));
    layer.scales_input |= entry.other->scales_input;
  }
  are_norms_kept_ = are_norms_kept_ && !has_altered_norm;
}

bool Factors::may_have_moved(const Entry& entry) const {
  if (!is_rescaled_ || !are_norms_kept_ || entry.other->scales_input) return is_rescaled_;
  // No norm gave up a factor. If the columns did not move apart either, then only the layout is AWQ's.
  constexpr double slack_db = 3;
  const std::optional<double> expected = expected_sqnr_db(*entry.other, *entry.result);
  const double cosine = entry.result->sums.cosine().value_or(0);
  return !expected || 1 - cosine * cosine > std::pow(10, (slack_db - *expected) / 10);
}

std::optional<double> Factors::layer_gain(const Entry& entry) const {
  const auto found = layers_.find(entry.layer);
  if (found == layers_.end() || entry.status != Status::quantized) return std::nullopt;
  const Layer& layer = found->second;
  if (layer.scales_input || !layer.least_weight_gain || !layer.least_norm_gain) return std::nullopt;
  return *layer.least_weight_gain * *layer.least_norm_gain;
}

}  // namespace lens::quant
