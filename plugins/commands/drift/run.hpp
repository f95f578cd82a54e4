// A training run as it was measured. It holds numbers only, so it outlives the checkpoints.
#pragma once

#include <lens/sdk/session.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/pair_stats/pair_stats.hpp"

namespace lens::drift {

using pair_stats::Sums;

// One weight, followed through the run even if a wrapper changes its name.
struct Track {
  std::string name;
  std::string bucket;
  std::string component;
  std::string role;
  bool is_matrix;
};

// How one weight moved from one checkpoint to the next.
struct Move {
  std::size_t track;
  std::size_t pair;  // in the interval's comparison
  std::string name;
  Sums sums;
  double max_abs_diff;
  std::uint64_t element_count;
  std::uint64_t changed_count;
  double precision;  // the spacing of its dtype's values next to 1

  [[nodiscard]] bool is_finite() const { return sums.count == element_count; }
  [[nodiscard]] bool is_unchanged() const { return changed_count == 0; }
  [[nodiscard]] bool is_still() const { return is_finite() && changed_count == 0; }
  [[nodiscard]] bool is_moving() const { return is_finite() && changed_count > 0; }
  [[nodiscard]] double changed_share() const {
    return static_cast<double>(changed_count) / static_cast<double>(element_count);
  }
  // These are root mean squares, for a move that `is_finite`.
  [[nodiscard]] double distance() const { return static_cast<double>(std::sqrt(sums.difference_squares / sums.count)); }
  [[nodiscard]] double size() const { return static_cast<double>(std::sqrt(sums.base_squares / sums.count)); }
};

// Leads to a checkpoint from the last one before it that was whole, and that the run went on from.
struct Interval {
  std::size_t from;
  std::size_t to;
  std::optional<Comparison> comparison = {};
  std::vector<Move> moves = {};
  std::size_t unmatched_count = 0;  // weights that only one side has, or that changed shape
  bool is_filtered = false;         // the user left out some of the weights
  Sums total = {};
  std::map<std::string, Sums> components = {};
  std::optional<double> model_jump = {};  // the metrics of these names
  std::optional<double> model_pace = {};

  [[nodiscard]] bool has_movement() const { return total.difference_squares > 0; }

  using Metrics = std::initializer_list<std::pair<std::string_view, std::optional<double>>>;
  void set_metrics(const Move& move, Metrics metrics) const {
    for (const auto& [name, value] : metrics) comparison->set_metric(move.pair, name, value.value_or(NAN));
  }
};

struct Step {
  std::string target;
  std::string label = {};
  std::optional<double> logged_step = {};
  std::optional<double> number = {};  // from the names, or else from the logs
  double position = 0;                // the number, or a guess at it. It always rises
  std::optional<double> loss = {};
  std::optional<Input> input = {};  // concluded; nothing if it could not be opened
  std::size_t error_count = 0;
  bool has_bad_values = false;   // errors came up beyond those that its headers showed
  bool is_checked = false;       // its weights were read, but for those that are damaged
  bool is_incomparable = false;  // it could not be compared with the one before
  bool is_bypassed = false;      // a later one goes on from an earlier one, and not from this
  bool is_redundant = false;     // a last.ckpt that is no newer than another save, so that no interval leads to it
  std::optional<std::size_t> same_step = {};  // the save of the same step, for one that is redundant
  bool is_diverged = false;                   // `diverged` is reported here, or at a save that this one goes on from
  bool has_divergence_error = false;          // the same, as an error

  [[nodiscard]] bool is_healthy() const {
    return is_checked && error_count == 0 && !is_incomparable && !has_divergence_error;
  }
};

// Where an interval lies in its run, in steps.
struct Reach {
  double length;
  double middle;
};

// How much further a healthy tensor may go in `now` than in `then`.
double allowance(const Reach& then, const Reach& now);

struct Run {
  std::vector<Step> steps;
  std::vector<Interval> intervals;  // one for each step but the first and those that are redundant
  std::vector<Track> tracks;
  std::vector<std::string> left_out;

  [[nodiscard]] const Step* last_healthy() const;
  [[nodiscard]] double length(const Interval& it) const { return steps[it.to].position - steps[it.from].position; }
  [[nodiscard]] Reach reach(const Interval& it) const { return {length(it), steps[it.from].position + length(it) / 2}; }
  // Fills in each step's label, number and position.
  void place_steps();
};

}  // namespace lens::drift
