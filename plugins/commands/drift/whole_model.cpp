// The metrics of `diverged`, `stalled-run` and `same-weights`: what the model did as a whole, and what the logs say.
#include "losses.hpp"
#include "median.hpp"
#include "metrics.hpp"

namespace lens::drift {
namespace {

constexpr std::uint64_t min_cosine_elements = 64;
constexpr double fast_pace = 2;

// Medians, so that no single damaged tensor speaks for the model. Norm scales, which stay near 1, would hide its move.
struct Typical {
  double rel_l2 = 0;
  std::optional<double> distance;
  double cosine = 1;
  double growth = 1;  // of the norm
};

Typical typical_of(const Run& run, const Interval& interval) {
  const auto is_matrix = [&](const Move& move) { return run.tracks[move.track].is_matrix; };
  const bool has_matrices = std::ranges::any_of(interval.moves, is_matrix);
  std::vector<double> shares, distances, cosines, growths;
  for (const Move& move : interval.moves) {
    if (!move.is_finite() || (has_matrices && !is_matrix(move))) continue;
    if (move.is_moving()) distances.push_back(move.distance());
    if (move.sums.base_squares == 0) continue;
    if (move.is_moving()) shares.push_back(*move.sums.rel_l2());
    growths.push_back(static_cast<double>(std::sqrt(move.sums.other_squares / move.sums.base_squares)));
    if (move.element_count < min_cosine_elements) continue;
    // Two standard deviations of the cosine between random tensors of this size.
    const double chance = 2 / std::sqrt(static_cast<double>(move.element_count));
    if (const auto cosine = move.sums.cosine()) cosines.push_back(std::max(std::abs(*cosine) - chance, 0.0));
  }
  // One tensor that changes in a model at rest is not the model.
  if (shares.size() == 1 && growths.size() > 2) shares.clear();
  return {low_median(shares).value_or(0), median(distances), median(cosines).value_or(1),
          low_median(growths).value_or(1)};
}

// A run that blew up before its second save has no earlier pace, but may have a later one.
std::optional<double> pace_over_next(const Run& run, std::size_t index, std::optional<double> distance) {
  const Interval& now = run.intervals[index];
  const auto next = std::ranges::find_if(
      run.intervals, [&](const Interval& later) { return later.from == now.to && later.has_movement(); });
  if (now.model_pace || !distance || next == run.intervals.end()) return std::nullopt;
  // A short step may be the end of a schedule, where little moves.
  if (run.length(*next) < run.length(now) / 2) return std::nullopt;
  const std::optional<double> usual = typical_of(run, *next).distance;
  return usual ? std::optional(*distance / (*usual * allowance(run.reach(*next), run.reach(now)))) : std::nullopt;
}

std::optional<double> step_count_of(const Run& run, const Interval& interval) {
  const std::optional<double> from = run.steps[interval.from].number, to = run.steps[interval.to].number;
  return from && to ? std::optional(*to - *from) : std::nullopt;
}

double suddenness_of(const Run& run, std::size_t index, const Typical& typical) {
  const Interval& interval = run.intervals[index];
  double suddenness = interval.model_pace.value_or(0);
  const double start = run.steps[interval.from].number.value_or(0), steps = step_count_of(run, interval).value_or(0);
  if (start <= 0) return suddenness;
  // All the steps up to the earlier checkpoint moved the model by no more than its norm.
  if (const double stretch = std::max(steps / std::max(start, 1.0), 1.0); steps > 0)
    suddenness = std::max(suddenness, typical.rel_l2 / (stretch * stretch));
  // Training slows down by itself, so a later step is a looser measure than an earlier one.
  return std::max(suddenness, pace_over_next(run, index, typical.distance).value_or(0) / 4);
}

// Long training forgets its start too, but does not leave the norm as it was.
bool is_long_step(const Run& run, const Interval& interval, const Typical& typical) {
  const double start = run.steps[interval.from].number.value_or(0), steps = step_count_of(run, interval).value_or(0);
  return steps >= std::max(1000.0, 10 * start) && std::abs(typical.growth - 1) > 0.1;
}

}  // namespace

void set_model_metrics(const Run& run, std::size_t index) {
  const Interval& interval = run.intervals[index];
  const Step &from = run.steps[interval.from], &to = run.steps[interval.to];
  const auto earlier = std::ranges::find(run.intervals, interval.from, &Interval::to);
  const bool is_from_first = earlier == run.intervals.end() || earlier->moves.empty();
  // Damage in the first save, or in one that the run passes by, is no move of the model.
  const bool is_damage = (is_from_first && from.has_bad_values) || (to.is_bypassed && to.error_count > 0);
  const Typical typical = is_damage ? Typical{} : typical_of(run, interval);
  const Losses losses = losses_of(run, interval);
  const double pace = interval.model_pace.value_or(0);
  const bool is_still = !interval.is_filtered && interval.unmatched_count == 0 &&
                        std::ranges::all_of(interval.moves, &Move::is_unchanged);

  const Interval::Metrics metrics = {
      {"model_rel_l2", interval.total.rel_l2()},
      {"error_count", static_cast<double>(to.error_count)},
      {"typical_rel_l2", typical.rel_l2},
      {"typical_cosine", typical.cosine},
      {"norm_exploded", typical.growth >= 3 && losses.rise() >= 0},
      {"model_pace", pace},
      {"suddenness", suddenness_of(run, index, typical)},
      {"has_step_numbers", from.number && to.number},
      {"step_count", step_count_of(run, interval)},
      {"earlier_step_count", is_from_first ? 0 : step_count_of(run, *earlier).value_or(0)},
      {"is_long_step", is_long_step(run, interval, typical)},
      {"loss_before", losses.before},
      {"loss_after", losses.after},
      {"loss_turned_non_finite", losses.rise() > 0 && losses.after == worst_loss},
      {"loss_doubled", losses.has_doubled(pace >= fast_pace)},
      {"loss_exploded", losses.has_exploded(pace >= fast_pace)},
      {"loss_recovered", losses.has_recovered()},
      {"follows_divergence", from.is_diverged},
      {"is_model_still", is_still},
  };
  for (const Move& move : interval.moves) interval.set_metrics(move, metrics);
}

}  // namespace lens::drift
