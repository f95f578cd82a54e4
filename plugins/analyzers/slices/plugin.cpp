// Measures a weight along its rows, columns and experts, to find what one rank or one expert left behind.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>
#include <numeric>

#include "findings.hpp"
#include "lib/bit_patterns/float_block.hpp"
#include "lib/tally/bytes.hpp"
#include "lib/weights/weights.hpp"

namespace lens::slices {
namespace {

// A flat parameter with more bursts has them by design.
constexpr std::size_t most_bursts = 8;

// An optimizer keeps its master weights flat too.
bool is_flat_parameter(const Tensor& tensor) {
  return tensor.rank() == 1 && tensor.element_count() >= shortest_flat_parameter &&
         (bucket::holds_parameters(tensor.bucket()) ||
          (tensor.bucket() == bucket::optimizer && !tensor.has_tag(tag::variance)));
}

double mean_of(const Lines& lines) {
  return std::accumulate(lines.sums.begin(), lines.sums.end(), 0.0) / static_cast<double>(lines.size());
}

// The variance of the lines' mean magnitudes, as a share of their square, times the values in a line.
double scatter_of(const Lines& lines, double mean, std::uint64_t line_length) {
  double squares = 0;
  for (const float sum : lines.sums) squares += (sum - mean) * (sum - mean);
  return squares / static_cast<double>(lines.size() - 1) / (mean * mean) * static_cast<double>(line_length);
}

// Calls `visit(axis, lines)` for the axes that are long enough for statistics.
template <class Visit>
void for_each_axis(const Tensor& tensor, const Grid& grid, const Lines& rows, const Lines& columns, Visit visit) {
  constexpr std::uint64_t shortest_axis = 16;
  constexpr std::uint64_t shortest_line = 8;
  const auto along = [&](Along kind, std::uint32_t number, const Lines& all, bool is_outermost) {
    const Axis axis{kind, number, tensor.shape()[number]};
    if (axis.length < (kind == Along::experts ? 2 : shortest_axis)) return;
    if (tensor.element_count() / axis.length < shortest_line) return;
    if (all.size() == axis.length) return visit(axis, all);
    visit(axis, all.gathered(is_outermost ? all.size() / axis.length : 1, axis.length));
  };
  if (grid.column_axis > 1)
    along(tensor.component() == component::expert ? Along::experts : Along::stack, 0, rows, true);
  along(Along::rows, grid.column_axis - 1, rows, false);
  along(Along::columns, grid.column_axis, columns, true);
}

std::vector<Band> search(const Tensor& tensor, const Grid& grid, const Lines& rows, const Lines& columns,
                         Metrics& metrics) {
  std::vector<Band> bands;
  for_each_axis(tensor, grid, rows, columns, [&](const Axis& axis, const Lines& lines) {
    const auto named = [&](const char* of_rows, const char* of_columns, const char* of_experts) {
      return axis.along == Along::rows ? of_rows : axis.along == Along::columns ? of_columns : of_experts;
    };
    metrics.set(named("slice_zero_rows", "slice_zero_columns", "slice_zero_experts"), find_dead(lines, axis, bands));
    metrics.set(named("slice_repeated_rows", "slice_repeated_columns", "slice_repeated_experts"),
                find_repeated(lines, axis, bands));
    find_odd(lines, axis, bands);
  });
  const auto explains_rows = [](const Band& band) {
    return band.fault == Fault::dead && band.axis.along != Along::columns;
  };
  if (grid.column_axis > 1 && tensor.component() != component::conv && std::ranges::none_of(bands, explains_rows))
    find_dead(rows, {Along::stacked_rows, grid.column_axis - 1, grid.rows}, bands);
  return bands;
}

class Slices {
 public:
  struct State {
    LineSums lines;
    std::vector<Burst> bursts;
  };

  static AnalyzerSpec spec() {
    constexpr std::uint32_t count = LENS_METRIC_COUNT;
    return {
        .id = "slices",
        .description = "Bands of rows or columns, and experts, that are zero, repeat others or have a foreign scale",
        .options = {{"factor", LENS_OPTION_NUMBER, "7",
                     "A band this many times larger or smaller is odd; twice that in attention or without peers"}},
        .metrics =
            {
                {"slice_zero_rows", "Number of rows that are all zeros", count},
                {"slice_zero_columns", "Number of columns that are all zeros", count},
                {"slice_zero_experts", "Number of matrices of a stack that are all zeros", count},
                {"slice_repeated_rows", "Number of rows in bands that repeat earlier rows", count},
                {"slice_repeated_columns", "Number of columns in bands that repeat earlier columns", count},
                {"slice_repeated_experts", "Number of matrices of a stack that repeat earlier ones", count},
                {"slice_factor", "Factor between the scale of the oddest band and the rest; 1 if none reaches 3"},
                {"slice_mean_abs", "Mean magnitude of a tensor that was measured along its axes"},
                {"slice_scatter", "Variance of the lines' mean magnitudes, relative and for a single value"},
                {"slice_spread", "slice_scatter over what independent draws would give: 1 for a fresh matrix",
                 LENS_METRIC_DERIVED},
                {"slice_repeats_by_shape", "1 if its repeats follow its axes, as a rank's share or a design does",
                 LENS_METRIC_DERIVED | count},
            },
        .needs = {"min", "rms", "trend_rms", "sparsity", "nan_count", "inf_count"},
        .tags = {tag::mask, tag::packed, tag::codes, tag::zero_start, tag::lora_up, tag::unknown_kind, tag::variance},
        .flags = LENS_ANALYZER_TAKES_DECODED};
  }

  explicit Slices(const Options& options) : factor_(options.number("factor")) {
    if (!(factor_ >= least_oddness))
      throw Error(LENS_FAILED, fmt::format("the option 'factor' is {}. Set it to {} or more.", factor_, least_oddness));
  }

  static bool wants(const Tensor& tensor) {
    const bool has_values = holds_values(tensor) && tensor.dtype() != LENS_F8_E8M0;
    if (has_values && is_flat_parameter(tensor)) return true;
    return (has_values || tensor.has_tag(tag::packed)) && is_weight(tensor) && Grid::of(tensor);
  }

  static void update(State& state, const Block& block) {
    const Tensor tensor = block.tensor();
    if (const std::optional<Grid> grid = Grid::of(tensor)) {
      const std::size_t each = values_per_element(tensor);
      const Values values = values_of(block);
      const std::uint32_t largest =
          state.lines.update(*grid, values, block.first_element() * each, block.size() * each);
      if (values.bytes_each == traits(block.dtype()).bytes) bit_patterns::share_largest_magnitude(block, largest);
    } else if (state.bursts.size() <= most_bursts) {
      find_bursts(block, state.bursts);
    }
  }

  static void merge(State& state, const State& next) {
    state.lines.merge(next.lines);
    if (state.bursts.size() <= most_bursts)
      state.bursts.insert(state.bursts.end(), next.bursts.begin(), next.bursts.end());
  }

  void finish(const State& state, const Tensor& tensor, Metrics& metrics) {
    if (!state.bursts.empty() && state.bursts.size() <= most_bursts) bursts_[tensor.index()] = state.bursts;
    const std::optional<Grid> grid = Grid::of(tensor);
    if (!grid) return;
    const Lines& rows = state.lines.rows();
    const Lines columns = state.lines.columns();
    if (tensor.has_tag(tag::packed)) {
      std::vector<Band> bands;
      for_each_axis(tensor, *grid, rows, columns,
                    [&](const Axis& axis, const Lines& lines) { find_dead(lines, axis, bands); });
      if (!bands.empty()) bands_[tensor.index()] = std::move(bands);
      return;
    }
    const double row_mean = mean_of(rows);
    const double column_mean = mean_of(columns);
    if (!std::isfinite(row_mean + column_mean)) return;
    metrics.set("slice_mean_abs", unit_of(tensor.dtype()) * row_mean / static_cast<double>(grid->columns));
    metrics.set("slice_scatter",
                std::max(scatter_of(rows, row_mean, grid->columns), scatter_of(columns, column_mean, grid->rows)));
    std::vector<Band> bands = search(tensor, *grid, rows, columns, metrics);
    double factor = 1;
    for (const Band& band : bands) factor = std::max(factor, band.oddness());
    metrics.set("slice_factor", factor);
    if (!bands.empty()) bands_[tensor.index()] = std::move(bands);
  }

  [[nodiscard]] std::string export_tally() const {
    std::string bytes;
    tally::put(bytes, bands_);
    tally::put(bytes, bursts_);
    return bytes;
  }

  void import_tally(std::string_view bytes) {
    tally::Reader in{bytes, "a tally of slices ends early"};
    in.take_into(bands_);
    in.take_into(bursts_);
  }

  void finish_checkpoint(Checkpoint& checkpoint) {
    // A tensor can turn out unreadable after it was measured, and NaN has a rule of its own.
    const auto is_unsound = [&](const auto& entry) {
      const Tensor& tensor = checkpoint.tensors()[entry.first];
      return checkpoint.metric(tensor, "nan_count").value_or(1) + checkpoint.metric(tensor, "inf_count").value_or(0) >
             0;
    };
    std::erase_if(bands_, is_unsound);
    std::erase_if(bursts_, is_unsound);
    keep_codes_of_live_weights(checkpoint);
    checkpoint.for_each_tensor([&](const Tensor& tensor) { set_derived(checkpoint, tensor); });
    for (const auto& [index, bursts] : bursts_) checkpoint.add(finding_of(checkpoint.tensors()[index], bursts));
    if (bands_.empty()) return;
    const std::vector<Judged> judged = judge_bands(checkpoint, bands_, factor_);
    for (const Judged& one : judged) {
      // That is a range of the file that came twice.
      if (one.verdict == Verdict::damage && !one.share && is_pages_apart(one))
        checkpoint.set_metric(one.tensor, "slice_repeats_by_shape", 0);
    }
    for (const Finding& finding : findings_of(judged)) checkpoint.add(finding);
    if (const std::optional<std::string> doubt = doubt_about(judged))
      checkpoint.add_unchecked(fmt::format("{}: {}", checkpoint.name(), *doubt));
  }

 private:
  // Codes of zero are the lowest value in some schemes, and the value zero in others. There the weight shows them.
  void keep_codes_of_live_weights(const Checkpoint& checkpoint) {
    const auto is_packed = [&](const auto& entry) { return checkpoint.tensors()[entry.first].has_tag(tag::packed); };
    if (std::ranges::none_of(bands_, is_packed)) return;
    const std::vector<Member> members = checkpoint.members();
    std::erase_if(bands_, [&](const auto& entry) {
      const std::uint64_t weight = members[entry.first].part_of();
      return is_packed(entry) && (weight == unknown || !has_no_zero_lines(checkpoint, members[weight]));
    });
  }

  static void set_derived(Checkpoint& checkpoint, const Tensor& tensor) {
    const std::optional<double> mean = checkpoint.metric(tensor, "slice_mean_abs");
    if (!mean) return;
    const auto metric = [&](const char* name) { return checkpoint.metric(tensor, name).value_or(0); };
    const double relative_variance = std::pow(metric("rms") / *mean, 2) - 1;
    if (relative_variance > 1e-3)
      checkpoint.set_metric(tensor, "slice_spread", metric("slice_scatter") / relative_variance);
    if (metric("slice_repeated_rows") + metric("slice_repeated_columns") + metric("slice_repeated_experts") > 0)
      checkpoint.set_metric(tensor, "slice_repeats_by_shape", 1);
  }

  double factor_;
  BandsByTensor bands_;
  std::map<std::uint64_t, std::vector<Burst>> bursts_;
};

}  // namespace
}  // namespace lens::slices

LENS_PLUGIN("slices", "Finds dead, repeated and odd slices of a weight", lens::analyzer<lens::slices::Slices>())
