// Finds the constant that was added to every element, or that every element was multiplied by. Each pair of elements
// allows an interval of constants, as wide as rounding leaves open, and the answer lies in all of them.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <limits>
#include <optional>
#include <span>

#include "lib/pair_stats/pair_stats.hpp"

namespace lens::diff {

// What storing a value in the coarser of two dtypes can have changed. Either side may have passed through it.
struct Rounding {
  Rounding(lens_dtype base, lens_dtype other);

  // Half a unit in the last place.
  [[nodiscard]] double error_at(double value) const;

  double relative = 0;                                // at a power of two
  double absolute = 0;                                // among the subnormals
  double limit = std::numeric_limits<double>::max();  // beyond it, a double does not hold an element exactly
};

struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  void intersect(const Interval& other);
  [[nodiscard]] bool is_empty() const { return low > high; }
  [[nodiscard]] bool holds(double value) const { return low <= value && value <= high; }

  // The number in it with the fewest digits. It is bounded, and not empty.
  [[nodiscard]] double roundest() const;
};

class Constants {
 public:
  void update(std::span<const double> base, std::span<const double> other, const Rounding& rounding);
  void merge(const Constants& next);

  // One element fits any constant, and a change that rounding alone explains needs none.
  [[nodiscard]] std::optional<double> offset() const;
  [[nodiscard]] std::optional<double> scale() const;

 private:
  void update_scales(double base, double other, const Rounding& rounding);

  Interval offsets_;
  Interval scales_;
  double least_scale_ = 0;  // in magnitude, from elements of the base that may be zero
  std::uint64_t offset_count_ = 0;
  std::uint64_t scale_count_ = 0;
};

// The two-input analyzer. Its detail is the bytes of a `Constants`.
struct ConstantFinder {
  static constexpr const char* id = "constant-change";
  using State = Constants;

  static AnalyzerSpec spec() { return {id, "Verifies a constant offset or scale on every element"}; }
  static Constants decode(std::string_view detail) { return pair_stats::detail::from_bytes<Constants>(detail); }

  static void update(State& state, const Block& base, const Block& other) {
    state.update(base.doubles(), other.doubles(), Rounding(base.dtype(), other.dtype()));
  }
  static void merge(State& state, const State& next) { state.merge(next); }
  static void finish(const State& state, const Tensor& /*tensor*/, Metrics& metrics) {
    metrics.set_detail(pair_stats::detail::to_bytes(state));
  }
};

}  // namespace lens::diff
