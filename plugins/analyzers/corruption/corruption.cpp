// Locates the values that rules complain about, so that a finding can name an element and a byte.
#include <algorithm>
#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>
#include <lens/vocabulary/tags.hpp>
#include <limits>

#include "first_negative.hpp"
#include "first_non_finite.hpp"
#include "infinities.hpp"
#include "outliers.hpp"
#include "peak.hpp"

namespace lens::corruption {
namespace {

constexpr std::uint32_t derived_truth = LENS_METRIC_DERIVED | LENS_METRIC_COUNT;

bit_patterns::FloatBlock real_values(const Block& block) {
  if (traits(block.dtype()).kind == Kind::complex) {
    return {LENS_F64, block.doubles().data(), block.size(), block.first_element()};
  }
  return bit_patterns::FloatBlock(block);
}

struct Corruption {
  struct State {
    FirstNonFinite non_finite;
    FirstNegative negative;
    Peak peak;
    std::uint64_t negative_infinities = 0;
  };

  static AnalyzerSpec spec() {
    return {
        .id = "corruption",
        .description = "Where NaNs, infinities and spikes lie, and which flipped bit would explain a spike",
        .metrics =
            {
                {"first_nan_index", "Index of the first NaN", LENS_METRIC_INDEX},
                {"first_non_finite_index", "Index of the first NaN or infinity", LENS_METRIC_INDEX},
                {"negative_inf_count", "Number of negative infinities, if there are any", LENS_METRIC_COUNT},
                {"max_abs_index", "Index of the first value of the largest finite magnitude", LENS_METRIC_INDEX},
                {"first_negative_index", "Index of the first negative value of a variance", LENS_METRIC_INDEX},
                {"burst_count", "Number of large values around the largest, itself included", LENS_METRIC_COUNT},
                {"burst_length", "Number of elements from the first of those to the last", LENS_METRIC_COUNT},
                {"flipped_bit", "The exponent bit without which a lone outlier is ordinary", LENS_METRIC_COUNT},
                {"unflipped_value", "The outlier with that bit cleared"},
                {"flip_ratio", "gap_ratio, if a flipped bit explains an outlier of 16 or more, else 0",
                 LENS_METRIC_DERIVED},
                {"bulk", "Magnitude within which the values stay, apart from outliers", LENS_METRIC_DERIVED},
                {"has_round_min", "1 if the largest magnitude is that of a fill such as -10000", derived_truth},
                {"has_large_column", "1 if as many values stand apart as the matrix has rows", derived_truth},
                {"may_be_mask", "Of infinities: 1 if all are negative, among modest values", derived_truth},
                {"is_mask_or_bound", "Of infinities: 1 if they are arranged as in a mask or a bound", derived_truth},
            },
        .uses = {"min", "max", "max_abs", "p99_abs", "gap_ratio", "gap_floor", "gap_count", "inf_count",
                 "network_matrices"},
        .tags = {tag::variance},
        .flags = LENS_ANALYZER_TAKES_DECODED};
  }

  static bool wants(const Tensor& tensor) {
    const Kind kind = traits(tensor.dtype()).kind;
    return kind == Kind::floating || kind == Kind::complex;
  }

  static void update(State& state, const Block& block) {
    const bit_patterns::FloatBlock values = real_values(block);
    state.non_finite.update(values);
    state.peak.update(values);
    if (values.largest_magnitude > values.layout.largest_finite) {
      state.negative_infinities += std::ranges::count(block.doubles(), -std::numeric_limits<double>::infinity());
    }
    if (block.tensor().has_tag(tag::variance)) state.negative.update(values);
  }

  static void merge(State& state, const State& next) {
    state.non_finite.merge(next.non_finite);
    state.negative.merge(next.negative);
    state.peak.merge(next.peak);
    state.negative_infinities += next.negative_infinities;
  }

  static void finish(const State& state, const Tensor& /*tensor*/, Metrics& metrics) {
    if (state.non_finite.nan_index) metrics.set("first_nan_index", *state.non_finite.nan_index);
    if (state.non_finite.index) metrics.set("first_non_finite_index", *state.non_finite.index);
    if (state.negative_infinities > 0) metrics.set("negative_inf_count", state.negative_infinities);
    if (state.peak.index) metrics.set("max_abs_index", *state.peak.index);
    if (state.negative.index) metrics.set("first_negative_index", *state.negative.index);
    if (state.peak.burst) {
      metrics.set("burst_count", state.peak.burst->count);
      metrics.set("burst_length", state.peak.burst->length);
    }
  }

  static void finish_checkpoint(Checkpoint& checkpoint) {
    checkpoint.for_each_tensor([&](const Tensor& tensor) {
      describe_outliers(checkpoint, tensor);
      describe_infinities(checkpoint, tensor);
    });
  }
};

}  // namespace
}  // namespace lens::corruption

LENS_PLUGIN("corruption", "Locates NaNs, infinities and spikes", lens::analyzer<lens::corruption::Corruption>())
