// Measures the step from one open save to another.
#pragma once

#include <unordered_map>

#include "pairing.hpp"
#include "run.hpp"

namespace lens::drift {

inline constexpr double far_share = 0.1;  // of the norm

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

// With what the save and its name say of its training.
Step step_of(const Input& input, std::string_view name);

bool is_whole(const Input& input);
Error not_one_model(const Input& base, const Input& other);

// Reports a change in the set of weights. Returns whether that is an error of `next`.
bool lacks_weights(const Session& session, const Input& base, const Input& next, const Pairing& pairing,
                   bool is_base_first);

// Analyzes both, unless they have been. It adds to the run's tracks, and to the losses of its steps.
Path compare(const Session& session, Run& run, Open& base, Open& other, const Pairing& pairing);

}  // namespace lens::drift
