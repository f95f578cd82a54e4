#include "whole_model.hpp"

#include "median.hpp"

namespace lens::drift {
namespace {

constexpr std::uint64_t min_cosine_elements = 64;
constexpr std::size_t recent_losses = 7;
constexpr double worst_loss = 1e300;  // for one that is not finite, since metrics are

// Medians, so that no single damaged tensor speaks for the model. Norm scales, which stay near 1, would hide its move.
struct Typical {
  std::optional<double> share;
  std::optional<double> distance;
  std::optional<double> cosine;
  std::optional<double> growth;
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
  return {low_median(shares), median(distances), median(cosines), low_median(growths)};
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
  return usual ? std::optional(*distance / (*usual * run.allowance(*next, now))) : std::nullopt;
}

struct Losses {
  std::optional<double> before;
  std::optional<double> usual;
  std::optional<double> own;
  std::optional<double> later;
};

Losses losses_of(const Run& run, const Interval& interval) {
  // The log of a save that the run did not go on from says nothing about the weights that lie in it.
  if (run.steps[interval.to].is_bypassed) return {};
  Losses losses;
  std::vector<double> recent;
  for (std::size_t i = 0; i < run.steps.size(); ++i) {
    const Step& step = run.steps[i];
    if (!step.loss || step.is_aside || step.is_bypassed) continue;
    const double loss = std::min(*step.loss, worst_loss);
    if (i <= interval.from) losses.before = recent.emplace_back(loss);
    if (recent.size() > recent_losses) recent.erase(recent.begin());
    if (i == interval.to) losses.own = loss;
    // A save repeats the last logged loss until there is a new one.
    if (i > interval.to && loss != losses.before) losses.later = std::min(loss, losses.later.value_or(loss));
  }
  losses.usual = median(std::move(recent));
  return losses;
}

std::optional<double> step_count_of(const Run& run, const Interval& interval) {
  const std::optional<double> from = run.steps[interval.from].number, to = run.steps[interval.to].number;
  return from && to ? std::optional(*to - *from) : std::nullopt;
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
  const bool is_still = !interval.is_narrowed && interval.unmatched_count == 0 &&
                        std::ranges::all_of(interval.moves, &Move::is_unchanged);

  const std::pair<std::string_view, std::optional<double>> metrics[] = {
      {"model_rel_l2", interval.total.rel_l2()},
      {"error_count", static_cast<double>(to.error_count)},
      {"typical_rel_l2", typical.share},
      {"typical_cosine", typical.cosine},
      {"typical_growth", typical.growth},
      {"model_pace", interval.model_pace},
      {"pace_over_next", pace_over_next(run, index, typical.distance)},
      {"from_step", from.number},
      {"step_count", step_count_of(run, interval)},
      {"earlier_step_count", is_from_first ? std::nullopt : step_count_of(run, *earlier)},
      {"loss_before", losses.before},
      {"usual_loss", losses.usual},
      {"loss_after", losses.own},
      {"later_loss", losses.later},
      {"follows_divergence", from.is_diverged},
      {"is_model_still", is_still},
  };
  for (const Move& move : interval.moves) {
    for (const auto& [name, value] : metrics) interval.comparison->set_metric(move.pair, name, value.value_or(NAN));
  }
}

}  // namespace lens::drift
