#include <fmt/core.h>

#include <lens/sdk/command.hpp>
#include <lens/sdk/export.hpp>
#include <utility>

#include "lib/saves/names.hpp"
#include "metrics.hpp"
#include "rules_yaml.hpp"
#include "steps.hpp"
#include "watch.hpp"

namespace lens::drift {
namespace {

constexpr std::string_view usage = "Name two or more checkpoints of a run, or the folder that holds them";

Saves saves_of(const Session& session) {
  const std::vector<std::string> operands = session.operands();
  if (operands.size() > 1) return order_saves(operands, session.file_types());
  if (operands.empty()) throw unsupported(fmt::format("drift has nothing to compare. {}", usage));
  Saves saves;
  try {
    saves = find_saves(session, operands.front());
  } catch (const Error& error) {
    if (error.status() != LENS_UNSUPPORTED) throw;
    throw unsupported(fmt::format("{} is not a folder that can be listed. {}", printable(operands.front()), usage));
  }
  if (saves.in_order.size() < 2) {
    throw unsupported(fmt::format("{} holds {} with a name such as checkpoint-500, step_1000.pt or last.ckpt. {}",
                                  printable(operands.front()),
                                  saves.in_order.empty() ? "no checkpoint" : "only one checkpoint", usage));
  }
  return saves;
}

class Drift {
 public:
  static CommandSpec spec() {
    return {.id = "drift",
            .operands = "A B [C...] | RUN_FOLDER",
            .summary = "How did training move the weights, and which is the last healthy checkpoint?",
            .examples =
                "  lens drift runs/llama\n"
                "  lens drift step_1000.pt step_2000.pt step_3000.pt --skip-optimizer\n",
            .metrics = metric_specs(),
            .rules_yaml = rules_yaml};
  }

  void run(const Session& session) {
    is_verbose_ = session.flags().flag("verbose");
    run_ = measure(session, saves_of(session));
    Paces paces;
    for (Interval& interval : run_.intervals) paces.set_jump_metrics(run_, interval);
    set_stillness_metrics(run_);
    for (std::size_t i = 0; i < run_.intervals.size(); ++i) judge(i);
    for (Step& step : run_.steps) {
      if (step.same_step) step.has_divergence_error = run_.steps[*step.same_step].has_divergence_error;
    }
    if (session.flags().flag("headers-only")) {
      session.add_failure(
          unsupported("drift needs the weights to tell how they moved, and --headers-only reads none. Leave it out, "
                      "or use `lens analyze --headers-only` to check the files alone"));
    }
  }

  [[nodiscard]] std::string verdict() const { return verdict_of(run_); }
  void write_text(Screen& screen) const { drift::write_text(run_, is_verbose_, screen); }
  void write_json(Json& json) const { drift::write_json(run_, json); }
  void write_table(Json& rows) const { drift::write_table(run_, rows); }

 private:
  void judge(std::size_t index) {
    const Interval& interval = run_.intervals[index];
    const Step& from = run_.steps[interval.from];
    Step& step = run_.steps[interval.to];
    step.is_diverged = from.is_diverged;
    step.has_divergence_error = from.has_divergence_error;
    if (!interval.comparison) return;
    set_model_metrics(run_, index);
    interval.comparison->judge();
    const std::size_t own_error_count = std::exchange(step.error_count, step.input->error_count());
    const auto is_reported = [&](const Move& move) { return interval.comparison->is_reported(move.pair, "diverged"); };
    if (std::ranges::none_of(interval.moves, is_reported)) return;
    step.is_diverged = true;
    step.has_divergence_error =
        step.has_divergence_error || step.error_count > own_error_count;  // a config can make it a warning
  }

  Run run_;
  bool is_verbose_ = false;
};

}  // namespace
}  // namespace lens::drift

LENS_PLUGIN("drift", "Follows the weights through a training run, afterwards or as it goes",
            lens::command<lens::drift::Drift>(), lens::command<lens::drift::Watch>())
