// A training run as it was measured. It holds numbers only, so it outlives the checkpoints.
#pragma once

#include <lens/sdk/session.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/difference/difference.hpp"

namespace lens::drift {

using difference::Sums;

// One weight, followed through the run even if a wrapper changes its name.
struct Track {
  std::string name;
  std::string bucket;
  std::string component;
  std::string role;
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
  [[nodiscard]] bool is_still() const { return is_finite() && changed_count == 0; }
  [[nodiscard]] bool is_moving() const { return is_finite() && changed_count > 0; }
  [[nodiscard]] double changed_share() const {
    return static_cast<double>(changed_count) / static_cast<double>(element_count);
  }
  // These are root mean squares, for a move that `is_finite`.
  [[nodiscard]] double distance() const { return static_cast<double>(std::sqrt(sums.difference_squares / sums.count)); }
  [[nodiscard]] double size() const { return static_cast<double>(std::sqrt(sums.base_squares / sums.count)); }
};

// Leads to a checkpoint from the last one before it that was whole.
struct Interval {
  std::size_t from;
  std::size_t to;
  std::optional<Comparison> comparison = {};
  std::vector<Move> moves = {};
  std::size_t unmatched_count = 0;  // weights that only one side has, or that changed shape
  Sums total = {};
  std::map<std::string, Sums> components = {};
  std::optional<double> model_jump = {};  // the metric of that name

  [[nodiscard]] bool has_movement() const { return total.difference_squares > 0; }
};

struct Step {
  std::string target;
  std::string label = {};
  double number = 0;
  std::optional<Input> input = {};  // concluded; nothing if it could not be opened
  std::size_t error_count = 0;
  bool is_checked = false;  // its weights were read, but for those that are damaged
};

struct Run {
  std::vector<Step> steps;
  std::vector<Interval> intervals;  // one for each step but the first
  std::vector<Track> tracks;
  std::vector<std::string> left_out;

  [[nodiscard]] const Step* first_with_error() const;
  [[nodiscard]] const Step* last_healthy() const;
};

// Opens, checks and compares the session's operands, with at most two of them open at a time.
Run measure(const Session& session);

}  // namespace lens::drift
