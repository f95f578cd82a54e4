// An analyzer as a third party would write it: options, a metric and a rule of its own.
#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>

namespace {

class Counter {
 public:
  struct State {
    std::uint64_t above = 0;
  };

  static lens::AnalyzerSpec spec() {
    return {"counter",
            "Counts large values",
            {{"limit", LENS_OPTION_NUMBER, "10", "Where large begins"},
             {"throws", LENS_OPTION_BOOLEAN, "false", "Fail on the first block"}},
            {{"above", "Values above the limit", LENS_METRIC_COUNT}},
            "rules: {too-large: {when: above > 0, message: '{above} too large'}}"};
  }

  explicit Counter(const lens::Options& options) : limit_(options.number("limit")), throws_(options.flag("throws")) {}

  void update(State& state, const lens::Block& block) const {
    if (throws_) throw std::runtime_error("asked to throw");
    for (const double value : block.doubles()) state.above += value > limit_ ? 1 : 0;
  }

  static void merge(State& state, const State& next) { state.above += next.above; }

  static void finish(const State& state, const lens::Tensor& /*tensor*/, lens::Metrics& metrics) {
    metrics.set("above", state.above);
  }

 private:
  double limit_;
  bool throws_;
};

}  // namespace

LENS_PLUGIN("counter", "Counts large values", lens::analyzer<Counter>())
