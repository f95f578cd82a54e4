// Finds output units whose incoming weights have all decayed to nothing. They need not be exactly zero.
#include <lens/sdk.hpp>

class DeadNeurons {
 public:
  static lens::AnalyzerSpec spec() {
    return {.id = "dead-neurons",
            .description = "Finds output units whose weights have vanished",
            .options = {{"below", LENS_OPTION_NUMBER, "1e-8", "A weight below this magnitude has vanished"}},
            .metrics = {{"dead_neurons", "Steps of the first axis with only vanished weights", LENS_METRIC_COUNT}}};
  }

  // What is known of a stretch of a tensor: how many units are alive in it, and the first and last of those.
  struct State {
    std::uint64_t alive = 0, first = 0, last = 0;
  };

  explicit DeadNeurons(const lens::Options& options) : below_(options.number("below")) {}

  static bool wants(const lens::Tensor& tensor) { return tensor.is_floating() && tensor.rank() >= 2; }

  void update(State& state, const lens::Block& block) const {
    const std::uint64_t width = block.tensor().element_count() / block.tensor().shape()[0];
    const std::span<const float> values = block.floats();
    for (std::uint64_t i = 0; i < values.size(); ++i) {
      if (std::abs(values[i]) < below_) continue;
      const std::uint64_t unit = (block.first_element() + i) / width;
      merge(state, {1, unit, unit});
      i = (unit + 1) * width - block.first_element() - 1;  // One weight proves a unit alive, so skip the rest.
    }
  }

  // A unit may lie in both stretches.
  static void merge(State& state, const State& next) {
    if (next.alive == 0) return;
    if (state.alive == 0) state.first = next.first;
    state.alive += next.alive - (state.alive > 0 && state.last == next.first ? 1 : 0);
    state.last = next.last;
  }

  static void finish(const State& state, const lens::Tensor& tensor, lens::Metrics& metrics) {
    if (tensor.element_count() > 0) metrics.set("dead_neurons", tensor.shape()[0] - state.alive);
  }

 private:
  double below_;
};

LENS_PLUGIN("dead-neurons", "An example of a detector", lens::analyzer<DeadNeurons>())
