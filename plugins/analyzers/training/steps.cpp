#include <fmt/core.h>

#include <set>

#include "checks.hpp"
#include "lib/dotted/dotted.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::training {
namespace {

constexpr std::string_view groups_key = "param_groups.";

// What a save's optimizers, schedulers and gradient scalers have counted.
struct Counters {
  std::set<std::string> optimizers;     // the same one on several ranks counts once
  std::map<std::string, double> steps;  // by file. Parameters that are seldom used have fewer, so this is the most
  std::string optimizer_path;
  std::optional<double> rate;
  bool is_adam = false;
  bool is_empty = false;

  std::set<std::string> schedulers;
  std::optional<Number> scheduled;
  std::vector<Number> all_scheduled;
  std::optional<double> scheduled_rate;

  std::optional<double> scale;
  double growth_interval = 2000;

  explicit Counters(const Save& save) {
    for (const auto& [count, path] : save.step_counts) add_step(path, count);
    for (const State* state : save.states) {
      for (const Json& entry : state->json.members()) take(*state, entry);
    }
  }

  [[nodiscard]] std::optional<Number> updates() const {
    const auto most = std::ranges::max_element(steps, {}, [](const auto& entry) { return entry.second; });
    return most != steps.end() ? std::optional(Number{most->second, most->first}) : std::nullopt;
  }

  // A scaler skips a step each time that it halves its scale: on the way down from 2^16, and after each doubling.
  [[nodiscard]] double skippable(double step) const {
    const double halvings = std::max(0.0, 16 - std::log2(std::max(scale.value_or(0x1p16), 0x1p-32)));
    return std::clamp(step / 4, 4.0, 16.0) + halvings + step / std::max(growth_interval, 1.0);
  }

 private:
  void add_step(const std::string& path, double count) {
    double& most = steps.try_emplace(path, count).first->second;
    most = std::max(most, count);
  }

  void take(const State& state, const Json& entry) {
    const std::string_view key = entry.key();
    const std::string_view leaf = leaf_of(key);
    const auto sibling = [&](std::string_view name) -> const Json& {
      return state[std::string(prefix_of(key)).append(name)];
    };
    const auto identity = [&](std::string_view path) {
      return fmt::format("{}:{}", is_rank_file(state.path) ? numbering::without_numbers(state.path) : state.path, path);
    };
    if (const std::size_t at = key.find(groups_key); at != key.npos) {
      if (optimizers.insert(identity(key.substr(0, at))).second) {
        optimizer_path = state.path;
        is_empty = static_cast<bool>(state[std::string(key.substr(0, at)).append("state")]);
      }
      is_adam = is_adam || leaf == "betas";
      if (key.substr(at + groups_key.size()) == "0.lr") rate = entry.number();
    }
    const bool is_in_optimizer = key.find(groups_key) != key.npos || key.starts_with("state.") ||
                                 (key.find(".state.") != key.npos && key.find("optim") != key.npos);
    if (leaf == "step" && is_in_optimizer && entry.number()) add_step(state.path, entry.number().value_or(0));
    if (leaf == "growth_interval" && sibling("scale")) {
      scale = sibling("scale").number();
      growth_interval = entry.number().value_or(growth_interval);
    }
    // One that waits for a plateau counts evaluations, and one inside a chain counts from its own start.
    if (leaf != "last_epoch" || !entry.number() || sibling("patience")) return;
    if (key.find("._schedulers.") != key.npos || key.starts_with("_schedulers.")) return;
    schedulers.insert(identity(key));
    scheduled = Number{entry.number().value_or(0), state.path};
    all_scheduled.push_back(*scheduled);
    const std::span<const Json> rates = sibling("_last_lr").items();
    scheduled_rate = rates.empty() ? std::nullopt : rates.front().number();
  }
};

class StepCheck {
 public:
  StepCheck(const Save& save, Checkpoint& checkpoint)
      : save_(save), trainer_(*save.trainer), checkpoint_(checkpoint), counters_(save) {}

  Progress run() {
    const std::vector<Number> recorded = save_.numbers(trainer_.step.empty() ? trainer_.updates : trainer_.step);
    std::vector<Number> counted;
    for (const auto& [path, count] : counters_.steps) counted.push_back({count, path});
    const std::optional<Number> updates = counters_.updates();
    Progress progress{.step = {}, .updates = updates ? std::optional(updates->value) : std::nullopt};
    if (!recorded.empty()) progress.step = recorded.front().value;
    if (!ranks_agree(recorded) || !ranks_agree(counted)) return progress;
    if (counters_.schedulers.size() == 1 && !ranks_agree(counters_.all_scheduled)) return progress;
    if (!recorded.empty()) check_name(recorded.front());
    // Several optimizers share the steps among them, or each take all.
    if (counters_.optimizers.size() > 1) return progress;
    if (!updates && counters_.is_adam && counters_.is_empty && progress.step > counters_.skippable(0)) report_empty();
    const std::vector<Number> exact = save_.numbers(trainer_.updates);
    if (!exact.empty() && exact.front().value > 0) {
      check_exactly(exact.front(), updates);
    } else if (updates) {
      check_loosely(progress.step, *updates);
    }
    return progress;
  }

 private:
  void report_mismatch(const std::string& path, std::string message) {
    checkpoint_.add(Finding{
        .rule = rule_id::state_mismatch, .message = std::move(message), .file = save_.file_of(path), .key = "step"});
  }

  void report_empty() {
    checkpoint_.add(
        Finding{.rule = rule_id::missing_state,
                .message = "the optimizer has its settings, but no state for any parameter, so it would begin anew",
                .file = save_.file_of(counters_.optimizer_path),
                .key = "empty"});
  }

  void report_restart(const Number& counted, double step) {
    checkpoint_.add(Finding{
        .rule = rule_id::state_restarted,
        .message = fmt::format("the optimizer has taken {} of the run's {} steps, as if it began anew at about step {}",
                               counted.value, step, step - counted.value),
        .file = save_.file_of(counted.path),
        .size = step - counted.value});
  }

  bool ranks_agree(const std::vector<Number>& counts) {
    std::map<std::string, std::map<double, std::vector<std::string>>> families;
    for (const auto& [count, path] : counts) {
      if (is_rank_file(path)) families[numbering::without_numbers(path)][count].push_back(path);
    }
    for (const auto& [family, by_count] : families) {
      if (by_count.size() < 2) continue;
      const auto size = [](const auto& entry) { return entry.second.size(); };
      const auto usual = std::ranges::max_element(by_count, {}, size);
      const auto odd = usual == by_count.begin() ? std::next(usual) : by_count.begin();
      report_mismatch(odd->second.front(), fmt::format("{} is at step {}, and {} at step {}", odd->second.front(),
                                                       odd->first, usual->second.front(), usual->first));
      return false;
    }
    return true;
  }

  void check_name(const Number& recorded) {
    const std::string name = save_.name();
    if (trainer_.numbered.empty() || !trainers::matches(trainer_.numbered, name)) return;
    const std::size_t start = std::min(trainer_.numbered.find('#'), name.size());
    const auto named = numbering::number(name.substr(start, name.find_first_not_of("0123456789", start) - start));
    if (named && static_cast<double>(*named) != recorded.value)
      report_mismatch(recorded.path,
                      fmt::format("the folder is called {}, and the save in it is of step {}", name, recorded.value));
  }

  // The trainer has counted the optimizer's own steps.
  void check_exactly(const Number& step, const std::optional<Number>& updates) {
    const double expected = step.value - save_.number(trainer_.skipped).value_or(0);
    const double slack = counters_.scale ? counters_.skippable(step.value) : 0;
    const bool has_scheduler = trainer_.checks_scheduler && counters_.schedulers.size() == 1;
    const std::optional<Number> scheduled = has_scheduler ? counters_.scheduled : std::nullopt;
    const auto report_other_step = [&](const char* what, const Number& count) {
      report_mismatch(count.path, fmt::format("the {} in {} is at step {}, and the save at step {}", what, count.path,
                                              count.value, step.value));
    };
    // DeepSpeed takes one step without gradients, to make the optimizer allocate its state.
    if (updates && updates->value > step.value + (trainer_.skipped.empty() ? 0 : 1))
      return report_other_step("optimizer", *updates);
    // accelerate may step a scheduler once for each rank.
    if (scheduled && scheduled->value > step.value) {
      const double ranks = save_.number(trainer_.ranks).value_or(1);
      if (scheduled->value > ranks * step.value || scheduled->value < ranks * (step.value - slack))
        report_other_step("scheduler", *scheduled);
      return;
    }
    // A save below has the optimizer, and knows what was skipped.
    if (save_.has_save_below && !updates) return;
    if (updates && scheduled && std::abs(updates->value - scheduled->value) > slack)
      return updates->value < scheduled->value ? report_other_step("optimizer", *updates)
                                               : report_other_step("scheduler", *scheduled);
    const std::optional<Number>& counted = updates ? updates : scheduled;
    // A step in which no weight had a gradient is not counted.
    if (counted && expected - counted->value > std::max(slack, 0.02 * expected)) report_restart(*counted, expected);
  }

  // A script's step may count batches, of which several make an update.
  void check_loosely(std::optional<double> step, const Number& updates) {
    const std::optional<double> rate = counters_.rate;
    const std::optional<double> scheduled_rate = counters_.scheduled_rate;
    const std::optional<Number> scheduled = counters_.schedulers.size() == 1 ? counters_.scheduled : std::nullopt;
    const double slack = counters_.scale ? counters_.skippable(updates.value) : 0;
    // Either alone is healthy: a scheduler may count batches, and a script may set the rate itself.
    if (scheduled && scheduled->value > updates.value + slack && rate && scheduled_rate &&
        std::abs(*rate - *scheduled_rate) > 1e-6 * std::abs(*rate)) {
      return report_mismatch(
          updates.path,
          fmt::format("the optimizer is at step {} with a rate of {:.4g}, and the scheduler at step {} with {:.4g}",
                      updates.value, *rate, scheduled->value, *scheduled_rate));
    }
    if (!step || updates.value < 1 || updates.value >= *step) return;
    const double batches = std::floor((*step + 1) / updates.value);
    const double expected = *step / batches;
    if (expected - updates.value > counters_.skippable(expected) + 0.02 * expected) report_restart(updates, *step);
  }

  const Save& save_;
  const Trainer& trainer_;
  Checkpoint& checkpoint_;
  Counters counters_;
};

}  // namespace

Progress check_steps(const Save& save, Checkpoint& checkpoint) { return StepCheck(save, checkpoint).run(); }

void check_nested_step(const Save& outer, const Save& inner, Checkpoint& checkpoint) {
  const auto step = outer.number(outer.trainer->updates);
  const std::vector<Number> own = inner.numbers(inner.trainer->updates);
  if (!step || own.empty()) return;
  // Some releases of the Trainer count the short last update of an epoch, and DeepSpeed does not.
  const double epochs = std::floor(outer.number({{"*", "epoch"}}).value_or(0));
  if (own.front().value <= *step && own.front().value >= *step - std::min(epochs, *step / 4)) return;
  checkpoint.add(Finding{.rule = rule_id::state_mismatch,
                         .message = fmt::format("{}'s state is at step {}, and the save at step {}",
                                                inner.trainer->name, own.front().value, *step),
                         .file = inner.file_of(own.front().path),
                         .key = "step"});
}

void check_rates(const Contents& contents, Checkpoint& checkpoint) {
  const auto is_not_finite = [](const Json& rate) { return has_word("nan inf -inf", rate.text()); };
  for (const State& state : contents.states) {
    for (const Json& entry : state.json.members()) {
      const std::string_view leaf = leaf_of(entry.key());
      const bool is_rate =
          has_word("_last_lr base_lrs", leaf) ||
          (has_word("lr initial_lr max_lr", leaf) && (entry.key().find(groups_key) != std::string_view::npos ||
                                                      entry.key().find("scheduler.") != std::string_view::npos));
      if (!is_rate) continue;
      const std::span<const Json> rates = entry.items();
      if (const auto bad = std::ranges::find_if(rates, is_not_finite); bad != rates.end()) {
        return checkpoint.add(Finding{
            .rule = rule_id::state_mismatch,
            .message = fmt::format("the learning rate {} is {}, and the next step would spread that to the weights",
                                   entry.key(), bad->text()),
            .advice = "Look for a division by zero in the schedule, and resume from an earlier save.",
            .file = std::string(state.file),
            .key = "rate"});
      }
    }
  }
}

}  // namespace lens::training
