// Finds what a download or a copy does to a range of bytes: it repeats another, or has slipped by a byte.
#include <lens/sdk/export.hpp>

#include "lib/tally/bytes.hpp"
#include "lib/weights/weights.hpp"
#include "repeats.hpp"
#include "shifts.hpp"

namespace lens::ranges {
namespace {

class Ranges {
 public:
  struct State {
    Sample sample;
    Shift shift;
  };

  static AnalyzerSpec spec() {
    return {
        .id = "ranges",
        .description = "Ranges of bytes that stand twice, or that a lost byte has shifted",
        .metrics =
            {
                {"range_repeated_bytes", "Bytes, at least, that equal earlier ones here or in another weight",
                 LENS_METRIC_COUNT},
                {"range_shifted_count", "Number of values that a lost or added byte has garbled, if there are any",
                 LENS_METRIC_COUNT},
            },
        .needs = {"max_abs", "p99_abs", "nan_count", "sparsity", "slice_repeats_by_shape"},
        .tags = {tag::mask, tag::packed, tag::codes, tag::zero_start, tag::lora_up, tag::unknown_kind, tag::sentinel},
        .flags = LENS_ANALYZER_TAKES_DECODED};
  }

  // It reads stored bytes, and only the metrics of quantized weights.
  static bool wants(const Tensor& tensor) {
    const bool is_flat_parameter = tensor.rank() == 1 && bucket::holds_parameters(tensor.bucket()) &&
                                   !tensor.has_tag(tag::unknown_kind) &&
                                   tensor.element_count() >= shortest_flat_parameter;
    return !tensor.is_decoded() && (is_free_weight(tensor) || is_flat_parameter) &&
           tensor.index() < std::uint64_t{1} << (64 - Anchor::word_bits) &&
           tensor.element_count() * traits(tensor.dtype()).bytes < std::uint64_t{4} << Anchor::word_bits;
  }

  static void update(State& state, const Block& block) {
    const Tensor tensor = block.tensor();
    const std::size_t width = traits(block.dtype()).bytes;
    state.sample.add_block(block.raw<std::byte>(), width, tensor.index(), block.first_element() * width);
    if (holds_values(tensor) && is_seen_as_stored(tensor)) state.shift.update(block);
  }

  static void merge(State& state, const State& next) {
    state.sample.merge(next.sample.anchors(), next.sample.halvings());
    state.shift.merge(next.shift);
  }

  // A tensor is searched on its own first, since the sample of the whole checkpoint is thinner.
  void finish(const State& state, const Tensor& tensor, Metrics& metrics) {
    const std::vector<Repeat> own = state.sample.repeats();
    std::uint64_t bytes = 0;
    for (const Repeat& repeat : own) bytes += repeat.length_bytes;
    metrics.set("range_repeated_bytes", bytes);
    if (own.size() <= most_repeats) repeats_.insert(repeats_.end(), own.begin(), own.end());
    sample_.merge(state.sample.anchors(), state.sample.halvings());
    if (state.shift.is_found()) shifts_[tensor.index()] = state.shift;
  }

  [[nodiscard]] std::string export_tally() const {
    std::string bytes;
    tally::put(bytes, repeats_);
    tally::put(bytes, shifts_);
    tally::put(bytes, sample_.halvings());
    bytes.append(reinterpret_cast<const char*>(sample_.anchors().data()), sample_.anchors().size() * sizeof(Anchor));
    return bytes;
  }

  void import_tally(std::string_view bytes) {
    tally::Reader in{bytes, "a tally of ranges ends early"};
    for (const Repeat& repeat : in.take<std::vector<Repeat>>()) repeats_.push_back(repeat);
    in.take_into(shifts_);
    const auto halvings = in.take<std::uint32_t>();
    // A few at a time, since fresh memory for all of them costs more than the search.
    std::array<Anchor, 1024> some;
    do {
      const std::size_t copied = in.rest.copy(reinterpret_cast<char*>(some.data()), sizeof some);
      sample_.merge(std::span(some).first(copied / sizeof(Anchor)), halvings);
      in.rest.remove_prefix(copied);
    } while (!in.rest.empty());
  }

  void finish_checkpoint(Checkpoint& checkpoint) {
    for (const Repeat& repeat : sample_.repeats()) {
      if (repeat.source != repeat.tensor) repeats_.push_back(repeat);
    }
    report_repeats(checkpoint, std::move(repeats_));
    report_shifts(checkpoint, shifts_);
  }

 private:
  Sample sample_;
  std::vector<Repeat> repeats_;
  std::map<std::uint64_t, Shift> shifts_;
};

}  // namespace
}  // namespace lens::ranges

LENS_PLUGIN("ranges", "Finds repeated and shifted ranges of bytes", lens::analyzer<lens::ranges::Ranges>())
