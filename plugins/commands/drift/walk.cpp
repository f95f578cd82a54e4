#include "steps.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "lib/saves/names.hpp"

#include "moves.hpp"

namespace lens::drift {
namespace {

// After a far move, the next saves are also compared with the one before that move. This only saves reading: what is a
// finding is up to the rules.
constexpr std::size_t max_saves_since_jump = 2;  // saves in a row

class Walk {
 public:
  Walk(const Session& session, Run& run) : session_(session), run_(run) {}

  void visit(const Save& save) {
    const std::size_t step = run_.steps.size();
    run_.steps.push_back({printable(save.address)});
    Path path{{previous_ ? previous_->step : step - 1, step}};
    std::optional<Open> next;
    if (attempt([&] { next = open(save, step); })) {
      // The next whole checkpoint is compared across a damaged one.
      if (is_whole(next->input) && (!previous_ || arrive(*next, save, path))) {
        previous_ = std::move(next);
      } else {
        close(next);
      }
    }
    if (step > 0 && !run_.steps[step].is_redundant) run_.intervals.push_back(std::move(path.interval));
  }

  void finish() {
    close(before_jump_);
    close(previous_);
  }

 private:
  // What goes wrong with one checkpoint does not stop the rest.
  template <class Action>
  bool attempt(Action action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      if (error.status() >= LENS_CANCELLED) throw;
      if (failures_.emplace(error.what()).second) session_.add_failure(error);
      return false;
    }
  }

  Open open(const Save& save, std::size_t index) {
    const Input input = session_.open(save.address);
    Step& step = run_.steps[index] = step_of(input, save.name);
    if (save.is_last && previous_ && step.logged_step) {
      const std::optional<double> newest = run_.steps[previous_->step].logged_step;
      // accelerate records 0 in every save.
      step.is_redundant = newest > 0.0 && step.logged_step <= newest;
      if (step.is_redundant && step.logged_step == newest) step.same_step = previous_->step;
    }
    return {input, index, input.error_count()};
  }

  void close(std::optional<Open>& open) {
    if (!open) return;
    const Input input = open->input;
    const bool is_analyzed = open->is_analyzed || attempt([&] { input.analyze(); });
    const bool is_read = is_analyzed && !session_.flags().flag("headers-only") &&
                         std::ranges::any_of(input.weights(), &Member::is_selected);
    input.conclude();
    Step& step = run_.steps[open->step];
    step.input = input;
    step.error_count = input.error_count();
    step.has_bad_values = step.error_count > open->header_error_count;
    step.is_checked = is_read && input.is_fully_checked();
    open.reset();
  }

  // Finds the path to `next`. Returns whether later saves are to be compared with it, and has then let go of
  // `previous_`.
  bool arrive(Open& next, const Save& save, Path& path) {
    Step& step = run_.steps[next.step];
    bool is_lacking = false;
    const bool is_measured = attempt([&] {
      Pairing pairing = pair_weights(previous_->input, next.input);
      if (before_jump_ && pairing.is_other_model()) {
        if (Pairing across = pair_weights(before_jump_->input, next.input); !across.is_other_model()) {
          bypass_previous();
          pairing = std::move(across);
        }
      }
      path.interval.from = previous_->step;
      path.interval.unmatched_count = pairing.unmatched_count();
      if (pairing.is_other_model()) throw not_one_model(previous_->input, next.input);
      is_lacking = lacks_weights(session_, previous_->input, next.input, pairing, !has_moved_on_);
      if (!is_lacking && !step.is_redundant && !pairing.pairs.empty()) path = nearest_path(next, pairing);
    });
    step.is_incomparable = path.is_incomparable = !is_measured;
    if (save.is_last && !path.interval.moves.empty() && !path.interval.has_movement()) {
      step.is_redundant = true;
      step.same_step = previous_->step;
    }
    if (step.is_redundant || is_lacking) return false;
    move_on(path);
    return true;
  }

  // A save that was damaged afterwards, or is another run's, lies far from both of its neighbours.
  Path nearest_path(Open& next, const Pairing& pairing) {
    Path direct = compare(session_, run_, *previous_, next, pairing);
    if (!before_jump_ || !direct.is_far() || direct.has_bad_end) return direct;
    const Pairing skipping = pair_weights(before_jump_->input, next.input);
    if (skipping.is_other_model() || skipping.pairs.empty()) return direct;
    Path across = compare(session_, run_, *before_jump_, next, skipping);
    if (!(across.distance() < direct.distance() / 2)) return direct;
    bypass_previous();
    return across;
  }

  void bypass_previous() {
    for (std::size_t i = before_jump_->step + 1; i <= previous_->step; ++i) run_.steps[i].is_bypassed = true;
    close(previous_);
    previous_ = std::exchange(before_jump_, std::nullopt);
  }

  // Keeps the save before a sudden move open for a while, in case the run comes back to it.
  void move_on(const Path& path) {
    const bool is_far = path.is_far();
    const bool is_sudden = is_far && (path.is_unmeasurable() || path.distance() > 2 * last_distance_);
    saves_since_jump_ += path.is_unmeasurable() ? 0 : 1;
    if (!is_far || saves_since_jump_ > max_saves_since_jump) close(before_jump_);
    if (is_sudden && !before_jump_) {
      before_jump_ = std::exchange(previous_, std::nullopt);
      saves_since_jump_ = 1;
    }
    close(previous_);
    if (!path.is_unmeasurable()) last_distance_ = path.distance();
    has_moved_on_ = true;
  }

  const Session& session_;
  Run& run_;
  std::set<std::string> failures_;    // each is told once
  std::optional<Open> previous_;      // the last whole checkpoint
  std::optional<Open> before_jump_;   // the one before a sudden move
  std::size_t saves_since_jump_ = 0;  // the saves since
  double last_distance_ = 0;
  bool has_moved_on_ = false;  // `previous_` is not the first
};

}  // namespace

Run measure(const Session& session, const Saves& saves) {
  Run run;
  run.left_out = saves.left_out;
  Walk walk(session, run);
  for (const Save& save : saves.in_order) walk.visit(save);
  walk.finish();
  run.place_steps();
  return run;
}

}  // namespace lens::drift
