#include "run.hpp"

#include <algorithm>

#include "lib/saves/names.hpp"
#include "median.hpp"

namespace lens::drift {
namespace {

// The logs count only if they say more than the names: a copied save repeats its log, and accelerate's is always 0.
Series numbers_of(const std::vector<Step*>& steps) {
  std::vector<std::string> labels;
  Series logged;
  for (const Step* step : steps) {
    labels.push_back(step->label);
    logged.push_back(step->logged_step);
  }
  const Series named = step_numbers(labels);
  const std::vector<double> known = known_of(logged);
  const bool rises = std::ranges::adjacent_find(known, std::greater_equal()) == known.end();
  return rises && known.size() > known_of(named).size() ? logged : named;
}

}  // namespace

const Step* Run::last_healthy() const {
  const Step* last = nullptr;
  for (const Step& step : steps) {
    // last.ckpt stands in for a damaged save of its step.
    const bool is_newest = !step.is_redundant || (step.same_step && steps[*step.same_step].error_count > 0);
    if (is_newest && step.is_healthy()) last = &step;
  }
  return last;
}

// More steps take a tensor further at most in proportion, and runs are saved at growing distances just while the
// learning rate warms up, in proportion to the step.
double allowance(const Reach& then, const Reach& now) {
  const double stretch = now.length / then.length;
  return stretch > 1 ? stretch * std::min(stretch, now.middle / then.middle) : 1;
}

void Run::place_steps() {
  std::vector<std::string> targets;
  for (const Step& step : steps) targets.push_back(step.target);
  const std::vector<std::string> labels = short_labels(targets);
  std::vector<Step*> line;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    steps[i].label = labels[i];
    if (!steps[i].is_redundant) line.push_back(&steps[i]);
  }
  const Series numbers = numbers_of(line);
  double gap = 1;
  for (std::size_t i = 0; i < line.size(); ++i) {
    Step& step = *line[i];
    step.number = numbers[i];
    step.position = step.number.value_or(0);
    if (i == 0) continue;
    const double before = line[i - 1]->position;
    const bool is_between = i + 1 < line.size() && numbers[i + 1];
    const double guess = is_between ? (before + *numbers[i + 1]) / 2 : before + gap;
    step.position = step.number.value_or(guess) > before ? step.number.value_or(guess) : before + gap;
    gap = step.position - before;
  }
}

}  // namespace lens::drift
