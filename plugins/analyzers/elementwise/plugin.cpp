#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>

#include "accumulator.hpp"

namespace lens::elementwise {
namespace {

class Elementwise {
 public:
  using State = Accumulator;

  static AnalyzerSpec spec() {
    return {.id = analyzer_id,
            .description = "Compares two tensors element by element",
            .metrics = {
                {"max_abs_diff", "The largest |other - base|, over the pairs in which both are finite"},
                {"rel_l2", "norm(other - base) / norm(base); 0 if nothing differs"},
                {"cosine", "The cosine of the angle between the two"},
                {"sqnr_db", "10 log10(sum(base^2) / sum((other - base)^2))"},
                {"base_norm", "norm(base)"},
                {"other_norm", "norm(other)"},
                {"diff_norm", "norm(other - base)"},
                {"change_size", "rel_l2, or diff_norm if the base has only zeros"},
                {"mismatch_count", "Elements that are not within atol + rtol * |other|", LENS_METRIC_COUNT},
                {"mismatch_share", "Their share of all elements"},
                {"changed_count", "Elements that differ at all", LENS_METRIC_COUNT},
                {"first_mismatch_index", "The first element that does not match", LENS_METRIC_INDEX},
                {"worst_mismatch_index", "The mismatch with the largest difference", LENS_METRIC_INDEX},
            }};
  }

  static void update(State& state, const Block& base, const Block& other) { state.add(base, other); }
  static void merge(State& state, const State& next) { state.append(next); }

  static void finish(const State& state, const Tensor& base, Metrics& metrics) {
    const Result result = state.result(base);
    metrics.set_detail(encode(result));
    set_counts(result, metrics);
    if (result.sums.count > 0) set_distances(result, metrics);
  }

 private:
  static void set_counts(const Result& result, Metrics& metrics) {
    metrics.set("mismatch_count", result.mismatch_count);
    metrics.set("changed_count", result.changed_count);
    if (result.element_count > 0) metrics.set("mismatch_share", Wide(result.mismatch_count) / result.element_count);
    if (result.mismatch_count == 0) return;
    metrics.set("first_mismatch_index", result.first.index);
    metrics.set("worst_mismatch_index", result.worst.index);
  }

  static void set_distances(const Result& result, Metrics& metrics) {
    const Sums& sums = result.sums;
    metrics.set("max_abs_diff", result.max_abs_diff);
    metrics.set("base_norm", std::sqrt(sums.base_squares));
    metrics.set("other_norm", std::sqrt(sums.other_squares));
    metrics.set("diff_norm", std::sqrt(sums.difference_squares));
    metrics.set("change_size", sums.rel_l2().value_or(static_cast<double>(std::sqrt(sums.difference_squares))));
    if (const auto value = sums.rel_l2()) metrics.set("rel_l2", *value);
    if (const auto value = sums.cosine()) metrics.set("cosine", *value);
    if (const auto value = sums.sqnr_db()) metrics.set("sqnr_db", *value);
  }
};

}  // namespace
}  // namespace lens::elementwise

LENS_PLUGIN("difference", "Compares two tensors element by element", lens::analyzer<lens::elementwise::Elementwise>())
