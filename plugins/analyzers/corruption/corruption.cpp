// Locates the values that rules complain about, so that a finding can name an element and a byte.
#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>

#include "first_non_finite.hpp"
#include "peak.hpp"

namespace lens::corruption {
namespace {

FloatBlock real_values(const Block& block) {
  if (traits(block.dtype()).kind == Kind::complex) {
    return {LENS_F64, block.doubles().data(), block.size(), block.first_element()};
  }
  return {block.dtype(), block.raw<std::byte>().data(), block.size(), block.first_element()};
}

struct Corruption {
  struct State {
    FirstNonFinite non_finite;
    Peak peak;
  };

  static AnalyzerSpec spec() {
    return {.id = "corruption",
            .description = "Where the first NaN, the first infinity and the largest value of each tensor lie",
            .metrics = {
                {"first_nan_index", "Index of the first NaN", LENS_METRIC_INDEX},
                {"first_non_finite_index", "Index of the first NaN or infinity", LENS_METRIC_INDEX},
                {"max_abs_index", "Index of the first value of the largest finite magnitude", LENS_METRIC_INDEX},
            }};
  }

  static bool wants(const Tensor& tensor) {
    const Kind kind = traits(tensor.dtype()).kind;
    return kind == Kind::floating || kind == Kind::complex;
  }

  static void update(State& state, const Block& block) {
    const FloatBlock values = real_values(block);
    state.non_finite.update(values);
    state.peak.update(values);
  }

  static void merge(State& state, const State& next) {
    state.non_finite.merge(next.non_finite);
    state.peak.merge(next.peak);
  }

  static void finish(const State& state, const Tensor& /*tensor*/, Metrics& metrics) {
    if (state.non_finite.nan_index) metrics.set("first_nan_index", *state.non_finite.nan_index);
    if (state.non_finite.index) metrics.set("first_non_finite_index", *state.non_finite.index);
    if (state.peak.index) metrics.set("max_abs_index", *state.peak.index);
  }
};

}  // namespace
}  // namespace lens::corruption

LENS_PLUGIN("corruption", "Locates NaNs, infinities and spikes", lens::analyzer<lens::corruption::Corruption>())
