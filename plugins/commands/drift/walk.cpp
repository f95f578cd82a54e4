#include "steps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <lens/vocabulary/tags.hpp>
#include <set>
#include <unordered_map>
#include <utility>

#include "lib/pair_stats/float_format.hpp"
#include "lib/saves/names.hpp"
#include "lib/saves/progress.hpp"
#include "pairing.hpp"

namespace lens::drift {
namespace {

// After a move of this share of the norm, the next saves are also compared with the one before that move. This only
// saves reading: what is a finding is up to the rules.
constexpr double far_share = 0.1;
constexpr std::size_t max_saves_since_jump = 2;  // saves in a row

bool is_whole(const Input& input) {
  const std::vector<Member> weights = input.weights();
  const auto is_missed = [](const Member& weight) {
    return weight.is_lost() && weight.is_selected() && weight.bucket() != bucket::optimizer && !weight.is_side();
  };
  return !weights.empty() && std::ranges::none_of(weights, is_missed);
}

double precision_of(const Member& tensor) {
  if (!tensor.scheme().empty() || traits(tensor.dtype()).bytes == 1) return 0x1p-3;
  return 2 * pair_stats::rounding_error(tensor.dtype()).relative;
}

struct Open {
  Input input;
  std::size_t step;
  std::size_t header_error_count;
  bool is_analyzed = false;
  std::unordered_map<std::uint64_t, std::size_t> track_of = {};  // by tensor
};

// A way to a save from an earlier one.
struct Path {
  Interval interval;
  bool is_incomparable = false;
  bool has_bad_start = false;  // some of its weights are NaN, or infinite throughout
  bool has_bad_end = false;

  [[nodiscard]] bool is_unmeasurable() const { return is_incomparable || has_bad_start || has_bad_end; }
  [[nodiscard]] bool is_far() const {
    return is_unmeasurable() || interval.total.difference_squares > far_share * far_share * interval.total.base_squares;
  }
  [[nodiscard]] double distance() const {
    return is_unmeasurable() ? INFINITY : static_cast<double>(std::sqrt(interval.total.difference_squares));
  }
};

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
    const Facts metadata = input.facts();
    Step& step = run_.steps[index];
    step.target = input.name();
    step.logged_step = logged_step(metadata);
    step.loss = logged_loss(metadata);
    if (!step.loss) step.loss = loss_in(save.name);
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
      is_lacking = lacks_weights(next, pairing);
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

  static Error not_one_model(const Input& base, const Input& other) {
    return unsupported(
        fmt::format("{} and {} are not one model: few or no selected weights have the same name and shape. "
                    "`lens diff` shows how they differ",
                    base.name(), other.name()));
  }

  // Reports a change in the set of weights. Returns whether that is an error of `next`.
  bool lacks_weights(Open& next, const Pairing& pairing) {
    const std::vector<Finding> findings = findings_of(pairing, previous_->input, !has_moved_on_);
    if (findings.empty()) return false;
    const std::size_t before = next.input.error_count();
    const Comparison names = session_.compare(previous_->input, next.input, pair_stats::analyzer_id, {});
    for (const Finding& finding : findings) names.add(finding);
    names.judge();
    return next.input.error_count() > before;
  }

  // A save that was damaged afterwards, or is another run's, lies far from both of its neighbours.
  Path nearest_path(Open& next, const Pairing& pairing) {
    Path direct = compare(*previous_, next, pairing);
    if (!before_jump_ || !direct.is_far() || direct.has_bad_end) return direct;
    const Pairing skipping = pair_weights(before_jump_->input, next.input);
    if (skipping.is_other_model() || skipping.pairs.empty()) return direct;
    Path across = compare(*before_jump_, next, skipping);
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

  Path compare(Open& base, Open& other, const Pairing& pairing) {
    Path path{{base.step, other.step}};
    Interval& interval = path.interval;
    interval.unmatched_count = pairing.unmatched_count();
    interval.is_filtered = pairing.is_filtered;
    std::uint32_t flags = LENS_COMPARE_FOR_RULES | LENS_COMPARE_ANALYZE_OTHER;
    if (!base.is_analyzed) flags |= LENS_COMPARE_ANALYZE_BASE;
    interval.comparison = session_.compare(base.input, other.input, pair_stats::analyzer_id, pairing.pairs, flags);
    base.is_analyzed = other.is_analyzed = true;

    for (std::size_t i = 0; i < pairing.pairs.size(); ++i) {
      const Pair& pair = pairing.pairs[i];
      const Member tensor = other.input.member(pair.other);
      if (!base.track_of.contains(pair.base)) base.track_of[pair.base] = add_track(tensor);
      const std::size_t track = other.track_of[pair.other] = base.track_of[pair.base];
      const auto result = pair_stats::result_of(*interval.comparison, i);
      if (!result) continue;
      interval.moves.push_back({track, i, pair.name, result->sums, static_cast<double>(result->max_abs_diff),
                                result->element_count, result->changed_count, precision_of(tensor)});
      interval.total += result->sums;
      interval.components[run_.tracks[track].component] += result->sums;
      // Infinities that stay as they are belong to a mask or a bound.
      if (result->sums.count == result->element_count) continue;
      path.has_bad_end = path.has_bad_end || result->other.nan_count > 0;
      path.has_bad_start =
          path.has_bad_start || result->base.nan_count > 0 || result->changed_count > result->sums.count;
    }
    if (pairing.loss) read_losses(base, other, *pairing.loss);
    return path;
  }

  // A command sees no values, but a mismatch shows both.
  void read_losses(const Open& base, const Open& other, Pair pair) {
    pair.argument = pair_stats::encode(pair_stats::Request{.atol = 0, .rtol = 0});
    const Comparison losses = session_.compare(base.input, other.input, pair_stats::analyzer_id, {pair});
    const auto result = pair_stats::result_of(losses, 0);
    if (!result || result->first.index == unknown) return;
    const auto note = [&](const Open& open, const pair_stats::Value& value) {
      std::optional<double>& loss = run_.steps[open.step].loss;
      if (!loss) loss = std::isfinite(value.real) ? static_cast<double>(value.real) : INFINITY;
    };
    note(base, result->first.base);
    note(other, result->first.other);
  }

  std::size_t add_track(const Member& tensor) {
    run_.tracks.push_back({std::string(tensor.name()), std::string(tensor.bucket()), std::string(tensor.component()),
                           std::string(tensor.role()), tensor.rank() > 1});
    return run_.tracks.size() - 1;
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
