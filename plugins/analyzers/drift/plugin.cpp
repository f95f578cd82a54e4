#include <lens/sdk/command.hpp>
#include <lens/sdk/export.hpp>

#include "jumps.hpp"
#include "rules_yaml.hpp"
#include "stillness.hpp"
#include "views.hpp"

namespace lens::drift {
namespace {

class Drift {
 public:
  static CommandSpec spec() {
    return {
        .id = "drift",
        .operands = "A B [C...] | RUN_FOLDER",
        .summary = "How did training move the weights, and which is the last healthy checkpoint?",
        .examples =
            "  lens drift runs/llama\n"
            "  lens drift step_1000.pt step_2000.pt step_3000.pt --skip-optimizer\n",
        .metrics =
            {
                {"model_rel_l2", "rel_l2 of all weights together"},
                {"error_count", "The errors that the later checkpoint has on its own", LENS_METRIC_COUNT},
                {"jump", "The tensor's move over its usual one in earlier steps, allowing for the spacing of steps"},
                {"model_jump", "The median jump of the tensors that moved"},
                {"earlier_jump", "The tensor's largest jump in the three steps before, or 0"},
                {"earlier_model_jump", "The largest model_jump in the three steps before, or 0"},
                {"move_to_peers", "The tensor's move over the median of the same role in other layers"},
                {"move_to_model", "The tensor's move over the median of all other tensors that moved"},
                {"still_steps", "At the first step of a stretch without change, its length; else 0", LENS_METRIC_COUNT},
                {"moves_again", "1 if that stretch ends before the run does"},
                {"move_in_resolutions", "In that stretch, the typical move over the spacing of this tensor's values"},
                {"coarse_changed_share",
                 "In it, the largest share that changed of a tensor with values as widely spaced"},
                {"role_changed_share", "In it, the median share that changed of the same role in other layers"},
                {"is_module_moving", "1 if another tensor of the same module moved in it"},
                {"are_adapters_moving", "1 if an adapter moved in it"},
            },
        .rules_yaml = rules_yaml};
  }

  void run(const Session& session) {
    is_verbose_ = session.flags().flag("verbose");
    run_ = measure(session);
    set_jump_metrics(run_);
    set_stillness_metrics(run_);
    for (const Interval& interval : run_.intervals) judge(interval);
  }

  [[nodiscard]] std::string verdict() const { return verdict_of(run_); }
  void write_text(Screen& screen) const { drift::write_text(run_, is_verbose_, screen); }
  void write_json(Json& json) const { drift::write_json(run_, json); }
  void write_table(Json& rows) const { drift::write_table(run_, rows); }

 private:
  void judge(const Interval& interval) {
    if (!interval.comparison) return;
    Step& step = run_.steps[interval.to];
    for (const Move& move : interval.moves) {
      interval.comparison->set_metric(move.pair, "model_rel_l2", interval.total.rel_l2().value_or(NAN));
      interval.comparison->set_metric(move.pair, "error_count", static_cast<double>(step.error_count));
    }
    interval.comparison->judge();
    step.error_count = step.input->error_count();  // a config can make errors of these rules too
  }

  Run run_;
  bool is_verbose_ = false;
};

}  // namespace
}  // namespace lens::drift

LENS_PLUGIN("drift", "Follows the weights through a training run", lens::command<lens::drift::Drift>())
