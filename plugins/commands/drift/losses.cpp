#include "losses.hpp"

#include "median.hpp"

namespace lens::drift {
namespace {

constexpr std::size_t recent_losses = 7;

double rise_caused(const Losses& losses, bool is_fast) {
  const bool is_told_later = losses.rise() == 0 && is_fast && losses.before && losses.later;
  return is_told_later ? *losses.later - *losses.before : losses.rise();
}

}  // namespace

bool Losses::has_doubled(bool is_fast) const {
  return before && rise_caused(*this, is_fast) >= std::max(std::abs(*before), 0.5);
}

bool Losses::has_exploded(bool is_fast) const {
  if (!before || !usual) return false;
  const double caused = rise_caused(*this, is_fast), level = std::min(*before, *usual);
  return caused > 0 && *before + caused - level >= std::max(4 * std::abs(level), 2.0);
}

bool Losses::has_recovered() const {
  if (!before || !later) return rise() < 0;
  const double slack = std::abs(*before) / 4;
  return *later - *before <= (rise() < 0 ? slack : std::min(slack, rise() / 20));
}

Losses losses_of(const Run& run, const Interval& interval) {
  // The log of a save that the run did not go on from says nothing about the weights that lie in it.
  if (run.steps[interval.to].is_bypassed) return {};
  Losses losses;
  std::vector<double> recent;
  for (std::size_t i = 0; i < run.steps.size(); ++i) {
    const Step& step = run.steps[i];
    if (!step.loss || step.is_redundant || step.is_bypassed) continue;
    const double loss = std::min(*step.loss, worst_loss);
    if (i <= interval.from) losses.before = recent.emplace_back(loss);
    if (recent.size() > recent_losses) recent.erase(recent.begin());
    if (i == interval.to) losses.after = loss;
    // A save repeats the last logged loss until there is a new one.
    if (i > interval.to && loss != losses.before) losses.later = std::min(loss, losses.later.value_or(loss));
  }
  losses.usual = median(std::move(recent));
  return losses;
}

}  // namespace lens::drift
