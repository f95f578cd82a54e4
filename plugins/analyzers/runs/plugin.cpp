// Finds stretches of a checkpoint that hold something other than weights: holes, fills and untrained rows.
#include <lens/sdk/export.hpp>
#include <lens/vocabulary/tags.hpp>

#include "constant_run.hpp"
#include "far_values.hpp"
#include "zero_run.hpp"

namespace lens::runs {
namespace {

double number_within(const Options& options, std::string_view name, double low, double high) {
  const double value = options.number(name);
  if (value >= low && value <= high) return value;
  throw Error(LENS_FAILED, fmt::format("the option '{}' is {}. Set it between {} and {}.", name, value, low, high));
}

void report_dead_rows(const Tensor& tensor, const DeadRows& dead, Reporter& reporter) {
  // One such row is padding, and a table of nothing else is a dead layer.
  if (dead.count < 2 || dead.count == tensor.shape().front()) return;
  reporter.add({.rule = rule_id::dead_rows,
                .message = fmt::format("{} of {} rows are zero or vanishingly small, so probably untrained: ids {}",
                                       dead.count, tensor.shape().front(), dead.ids()),
                .element = dead.ranges.front().first * tensor.row_length(),
                .size = static_cast<double>(dead.count)},
               {tensor});
}

class Runs {
 public:
  struct State {
    RunList runs;
    DeadRows dead_rows;
    FarValues far;
  };

  static AnalyzerSpec spec() {
    return {
        .id = "runs",
        .description = "Holes of zeros, runs of one value, untrained rows, and the extent of foreign bytes",
        .options =
            {
                {"shortest_bytes", LENS_OPTION_NUMBER, "4096", "The shortest run that is reported"},
                {"page_bytes", LENS_OPTION_NUMBER, "4096", "The unit in which storage loses data"},
                {"dense", LENS_OPTION_NUMBER, "0.02", "Above this share of other zeros, a hole must keep to pages"},
                {"sparse", LENS_OPTION_NUMBER, "0.6", "Above this share of other zeros, no run is a hole by itself"},
                {"constant_share", LENS_OPTION_NUMBER, "0.25", "The share of a weight from which constant rows count"},
                {"vanishing", LENS_OPTION_NUMBER, "1e-10", "A row with no larger magnitude is untrained"},
                {"far", LENS_OPTION_NUMBER, "1000", "The magnitude from which a value counts in far_count"},
            },
        .metrics =
            {
                {"far_count", "Values that are not finite or reach the option `far`, if there are any",
                 LENS_METRIC_COUNT},
                {"first_far_index", "Index of the first value in far_count", LENS_METRIC_INDEX},
                {"last_far_index", "Index of the last value in far_count", LENS_METRIC_INDEX},
            },
        .uses = {"sparsity", "nan_count", "inf_count", "is_new_head", "is_initial_zero", "slice_zero_rows",
                 "slice_zero_columns", "slice_zero_experts"},
        .tags = {tag::mask, tag::packed, tag::zero_start, tag::lora_up, tag::centered_scale}};
  }

  explicit Runs(const Options& options)
      : limits_{static_cast<std::size_t>(
                    number_within(options, "shortest_bytes", RunList::shortest_allowed_bytes, 1e9)),
                static_cast<std::uint64_t>(number_within(options, "page_bytes", 512, 1e9)),
                number_within(options, "dense", 0, 1), number_within(options, "sparse", 0, 1),
                number_within(options, "constant_share", 0, 1)},
        vanishing_(number_within(options, "vanishing", 0, 1)),
        far_(number_within(options, "far", 1, 1e38)) {}

  static bool wants(const Tensor& tensor) { return width_of(tensor) <= sizeof(std::uint64_t); }

  void update(State& state, const Block& block) const {
    const Tensor tensor = block.tensor();
    const Elements elements{block.raw<std::byte>(), width_of(tensor), block.first_element()};
    if (is_seen_as_stored(tensor) || is_block_type(tensor)) {
      state.runs.update(elements, limits_.shortest_bytes);
    }
    if (traits(tensor.dtype()).kind != Kind::floating || tensor.has_tag(tag::mask) || tensor.has_tag(tag::packed))
      return;
    state.far.update(bit_patterns::FloatBlock(block), magnitude_pattern(tensor.dtype(), far_));
    if (is_token_table(tensor) && tensor.row_length() <= LENS_MAX_BLOCK_ELEMENTS) {
      state.dead_rows.update(elements, tensor.row_length(), magnitude_pattern(tensor.dtype(), vanishing_).value_or(0));
    }
  }

  static void merge(State& state, const State& next) {
    state.runs.merge(next.runs);
    state.dead_rows.merge(next.dead_rows);
    state.far.merge(next.far);
  }

  void finish(const State& state, const Tensor& tensor, Metrics& metrics) {
    if (state.far.count > 0) {
      metrics.set("far_count", state.far.count);
      metrics.set("first_far_index", state.far.first);
      metrics.set("last_far_index", state.far.last);
    }
    Record record = make_record(tensor, state.runs, state.dead_rows);
    if (!record.runs.empty() || record.dead_rows.count > 0) records_[tensor.index()] = std::move(record);
  }

  [[nodiscard]] std::string export_tally() const { return to_bytes(records_); }
  void import_tally(std::string_view tally) { add_from_bytes(tally, records_); }

  void finish_checkpoint(Checkpoint& checkpoint) {
    // A tensor can fail its checksum after it was measured, and a quantized weight is no stored tensor.
    std::erase_if(records_, [&](const auto& entry) {
      return entry.first >= checkpoint.tensors().size() ||
             !checkpoint.metric(checkpoint.tensors()[entry.first], "sparsity");
    });
    if (records_.empty()) return;
    Reporter reporter(checkpoint);
    report_zero_runs(checkpoint, records_, limits_, reporter);
    for (const auto& [index, record] : records_) {
      report_constant_run(checkpoint, checkpoint.tensors()[index], record, limits_, reporter);
      report_dead_rows(checkpoint.tensors()[index], record.dead_rows, reporter);
    }
  }

 private:
  Limits limits_;
  double vanishing_;
  double far_;
  Records records_;
};

}  // namespace
}  // namespace lens::runs

LENS_PLUGIN("runs", "Finds holes, constant runs and untrained rows", lens::analyzer<lens::runs::Runs>())
