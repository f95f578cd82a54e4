// The distribution of each tensor's values, and of groups of tensors.
#include <algorithm>
#include <cmath>
#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>
#include <lens/vocabulary/tags.hpp>

#include "binning.hpp"
#include "checkpoint_metrics.hpp"
#include "lib/weights/weights.hpp"
#include "scanner.hpp"
#include "summaries.hpp"
#include "tail.hpp"

namespace lens::stats {
namespace {

constexpr std::uint32_t counted = LENS_METRIC_COUNT;
constexpr std::uint32_t derived = LENS_METRIC_DERIVED;
constexpr std::uint32_t headline = LENS_METRIC_HEADLINE;
constexpr std::uint32_t of_group = LENS_METRIC_SUMMARY;

void set_finite_metrics(const Distribution& values, Metrics& metrics) {
  const Moments& moments = values.moments;
  metrics.set("mean", moments.mean);
  metrics.set("std", std::sqrt(moments.variance()));
  metrics.set("variance", moments.variance());
  metrics.set("l2_norm", std::sqrt(moments.mean_square() * moments.count));
  metrics.set("rms", std::sqrt(moments.mean_square()));
  metrics.set("min", values.min);
  metrics.set("max", values.max);
  metrics.set("max_abs", std::max(std::abs(values.min), std::abs(values.max)));
  metrics.set("p99_abs", magnitude_quantile(values, 0.99));
  if (values.zero_count() < moments.count) metrics.set("octaves", quartile_octaves(values));
  const Gap gap = widest_gap(values);
  metrics.set("gap_ratio", gap.ratio);
  metrics.set("gap_floor", gap.floor);
  metrics.set("gap_count", gap.count_above);
}

// A filter from a formula, such as Sobel's, a Gaussian or a wavelet, has a few magnitudes many times over.
bool is_fixed_filter(const Tensor& tensor, const Distribution& values) {
  constexpr std::uint64_t most_levels = 64;
  constexpr std::uint64_t least_uses = 4;
  if (tensor.rank() < 2 || tensor.shape().back() >= shortest_row_of_a_stack) return false;
  if (!holds_values(tensor) || traits(tensor.dtype()).bytes == 1 || tensor.bucket() == bucket::adapter) return false;
  const std::uint64_t levels = level_count(values, most_levels);
  return values.min < values.max && levels <= most_levels && least_uses * levels <= tensor.element_count();
}

class Stats {
 public:
  using State = Distribution;

  static AnalyzerSpec spec() {
    return {
        .id = "stats",
        .description = "Moments, range, quantiles and counts of each tensor, bucket and component",
        .metrics =
            {
                {"mean", "Mean of the finite values", headline},
                {"std", "Population standard deviation of the finite values", headline},
                {"variance", "Square of std"},
                {"min", "Lowest finite value", headline},
                {"max", "Highest finite value", headline},
                {"max_abs", "Largest finite magnitude"},
                {"p99_abs", "Magnitude that 99% of the finite values do not exceed", headline},
                {"l2_norm", "Euclidean norm of the finite values", headline},
                {"rms", "Root mean square of the finite values: a norm that does not grow with the shape"},
                {"sparsity", "Share of all elements that are zero", headline},
                {"nan_count", "Number of NaNs", counted},
                {"inf_count", "Number of infinities", counted},
                {"gap_ratio", "Widest gap among the largest magnitudes, as the ratio of its edges; 1 if there is none"},
                {"gap_floor", "Largest magnitude below that gap"},
                {"gap_count", "Number of values above that gap", counted},
                {"octaves", "log2 of the upper over the lower quartile of the magnitudes that are not zero"},
                {"is_fixed_filter", "1 if it holds filters with few levels, as a formula gives them",
                 derived | counted},
                {"trend_rms", "The rms that the same role in the nearest other layers leads one to expect"},
                {"is_end_layer", "1 in the first and the last layer that has the tensor's role, else 0", counted},
                {"is_new_head", "Of a matrix of zeros: 1 if it is an output layer that was started so, else 0",
                 counted},
                {"is_initial_zero", "Of zeros: 1 if the model is untrained, and may well start with them, else 0",
                 counted},
                {"network_matrices", "Number of weight matrices in the tensor's network", counted},
                {"network_p99", "Median of those matrices' p99_abs"},
                {"network_peak_p99", "Largest of those matrices' p99_abs"},
                {"network_octaves", "Median of those matrices' octaves"},
                {"network_constant_share", "Share of those matrices that hold a single value"},
                {"network_reach", "network_peak_p99, or the whole model's if this network has collapsed", derived},
                {"network_is_as_drawn", "1 if those matrices have the scale of the config's initializer_range",
                 derived | counted},
                {"network_like_bf16", "1 if those matrices look like BF16 bits that are read as F16",
                 derived | counted},
                {"network_like_f16", "1 if those matrices look like F16 bits that are read as BF16", derived | counted},
                {"peer_variance", "Median variance of the same role in other layers, or else of the bucket", derived},
                {"variance_lead", "Variance over that of the highest peer and the trend; 0 if not comparable", derived},
                {"variance_off_trend", "Variance over the square of trend_rms, or else over peer_variance", derived},
                {"rms_factor", "Factor between rms and the median of its peers, in either direction", derived},
                {"rms_lead", "Factor by which rms lies beyond all peers and the trend; 0 if not comparable", derived},
                {"rms_off_trend", "The smaller of rms_factor and the factor between rms and trend_rms", derived},
                {"vanished_factor", "Of what decayed to almost nothing: how many times smaller it is than a live one"},
                {"zero_layers", "Of zeros: the number of layers, if the role is zero in all, else 0",
                 derived | counted},
                {"is_untrained_scale", "Of a vector of zeros: 1 if its whole bucket is constant", derived | counted},
                {"is_zero_start_scale", "The same, if many in that bucket are zero as well", derived | counted},
                {"mean", "Mean of all finite values", of_group | headline},
                {"std", "Population standard deviation of all finite values", of_group | headline},
                {"p1", "1st percentile of the signed values", of_group | headline},
                {"p5", "5th percentile of the signed values", of_group},
                {"p50", "Median of the signed values", of_group | headline},
                {"p95", "95th percentile of the signed values", of_group},
                {"p99", "99th percentile of the signed values", of_group | headline},
                {"median_layer_variance", "Median of the tensors' variances", of_group},
                {"median_layer_norm", "Median of the tensors' L2 norms", of_group | headline},
                {"iqr_layer_norm", "Interquartile range of the tensors' L2 norms", of_group},
            },
        .tags = {tag::zero_start, tag::mask, tag::packed, tag::codes, tag::unknown_kind, tag::variance,
                 tag::branch_input, tag::lora_up, tag::centered_scale},
        .flags = LENS_ANALYZER_TAKES_DECODED};
  }

  void update(State& slab, const Block& block) {
    const std::size_t bytes = traits(block.dtype()).bytes;
    if (bytes == 1) {
      scanner_.add(block.raw<std::uint8_t>());
    } else if (bytes == 2) {
      scanner_.add(block.raw<std::uint16_t>());
    } else if (block.dtype() == LENS_F32) {
      scanner_.add(block.raw<float>(), slab);
    } else {
      scanner_.add(block.dtype() == LENS_F64 ? block.raw<double>() : block.doubles(), slab);
    }
  }

  void end_slab(State& slab, const Tensor& tensor) { scanner_.end_slab(tensor.dtype(), slab); }

  static void merge(State& state, const State& next) { state.merge(next); }

  void finish(const State& values, const Tensor& tensor, Metrics& metrics) {
    metrics.set("nan_count", values.nan_count);
    metrics.set("inf_count", values.inf_count);
    if (tensor.element_count() == 0) return;
    metrics.set("sparsity", static_cast<double>(values.zero_count()) / static_cast<double>(tensor.element_count()));
    if (values.moments.count == 0) return;
    set_finite_metrics(values, metrics);
    metrics.set("is_fixed_filter", is_fixed_filter(tensor, values) ? 1 : 0);
    if (metrics.wants_histograms()) {
      const Bins occupied = values.histogram.bins();
      for (const BinCounts& bins : {bin_values(values, occupied, tensor.dtype()), bin_magnitudes(values, occupied)}) {
        if (!bins.counts.empty()) metrics.add_histogram(bins);
      }
    }
    if (const std::optional<Group> group = group_of(tensor)) tally_[*group].add(values.histogram);
  }

  [[nodiscard]] std::string export_tally() const { return serialize(tally_); }
  void import_tally(std::string_view bytes) { add_serialized(tally_, bytes); }
  void finish_checkpoint(Checkpoint& checkpoint) const {
    Peers peers(checkpoint);
    std::vector<SummaryMetric> summaries;
    checkpoint.for_each(2, [&](std::size_t job) {
      if (job == 0) {
        summaries = summarize(tally_, checkpoint);
        find_initial_zeros(checkpoint);
      } else {
        measure_networks(checkpoint, peers);
      }
    });
    for (const auto& [scope, group, name, value] : summaries) checkpoint.set_summary(scope, group, name, value);
    find_vanished(checkpoint);
    checkpoint.for_each(2, [&](std::size_t job) { job == 0 ? set_trends(checkpoint, peers) : peers.prepare_roles(); });
    compare_with_peers(checkpoint, peers);
    find_zero_starts(checkpoint, peers);
  }

 private:
  Scanner scanner_;
  Tally tally_;
};

}  // namespace
}  // namespace lens::stats

LENS_PLUGIN("stats", "Measures the distribution of values", lens::analyzer<lens::stats::Stats>())
