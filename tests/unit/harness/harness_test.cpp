#include <doctest/doctest.h>

#include <random>

#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>
#include <lens/testing.hpp>

#include "scan/block.hpp"
#include "scan/slabs.hpp"

namespace {

using lens::testing::Cuts;
using lens::testing::Harness;
using lens::testing::Input;
using lens::testing::tensor;

// Right, unless its option names a bug.
class Adder {
 public:
  struct State {
    double sum = 0;
    std::uint64_t rows = 0;
  };

  static lens::AnalyzerSpec spec() {
    return {"adder",
            "",
            {{"bug", LENS_OPTION_TEXT, "", ""}},
            {{"sum", ""}, {"row_count", ""}, {"share", ""}, {"total", "", LENS_METRIC_SUMMARY}}};
  }

  explicit Adder(const lens::Options& options) : bug_(options.text("bug")) {}

  static bool wants(const lens::Tensor& input) { return input.bucket() != "buffer"; }

  void update(State& state, const lens::Block& block) const {
    if (bug_ == "throw") throw std::runtime_error("asked to throw");
    if (bug_ == "update") state.sum = 0;
    for (const double value : block.doubles()) state.sum += value;
    const std::uint64_t row = block.tensor().row_length();
    const std::uint64_t first = bug_ == "rows" ? 0 : block.first_element();
    state.rows += (first + block.size()) / row - first / row;
  }

  void merge(State& state, const State& next) const {
    state.sum = bug_ == "merge" ? next.sum : state.sum + next.sum;
    state.rows += next.rows;
  }

  void finish(const State& state, const lens::Tensor& /*input*/, lens::Metrics& metrics) {
    metrics.set("sum", state.sum);
    metrics.set("row_count", state.rows);
    total_ += state.sum;
  }

  [[nodiscard]] std::string export_tally() const { return std::to_string(total_); }
  void import_tally(std::string_view tally) { total_ = (bug_ == "tally" ? 0 : total_) + std::stod(std::string(tally)); }

  void finish_checkpoint(lens::Checkpoint& checkpoint) const {
    checkpoint.set_summary(LENS_SCOPE_GLOBAL, "", "total", total_);
    for (const lens::Member& member : checkpoint.members()) {
      if (const auto sum = checkpoint.metric(member, "sum")) checkpoint.set_metric(member, "share", *sum / total_);
      if (!checkpoint.metric(member, "std")) continue;
      checkpoint.add(
          {.rule = "noted", .message = checkpoint.facts().at(0).second, .tensors = {std::string(member.name())}});
    }
  }

 private:
  std::string bug_;
  double total_ = 0;
};

struct Dot {
  using State = double;
  static lens::AnalyzerSpec spec() { return {"dot", "", {}, {{"dot", ""}}}; }
  static void update(State& state, const lens::Block& base, const lens::Block& other) {
    for (std::size_t i = 0; i < base.size(); ++i) state += base.floats()[i] * other.floats()[i];
  }
  static void merge(State& state, const State& next) { state += next; }
  static void finish(const State& state, const lens::Tensor& base, lens::Metrics& metrics) {
    metrics.set("dot", state);
    metrics.set_detail(base.other().dtype_name());
  }
};

std::vector<Input> two_matrices() {
  return {tensor("a", {2, 4}, {1, 2, 3, 4, 5, 6, 7, 8}), tensor("b", {3, 1}, {1, 1, 2})};
}

template <class Action>
std::string failure_of(Action action) {
  try {
    (void)action();
  } catch (const lens::Error& error) {
    return error.what();
  }
  return "";
}

TEST_CASE("the harness gives metrics, summaries and findings") {
  std::vector<Input> inputs = two_matrices();
  inputs[1].metrics["std"] = 0.5;
  inputs.push_back(tensor("empty", {4, 0}, {}));
  inputs.push_back(tensor("infinite", {}, {INFINITY}));
  inputs.back().bucket = "buffer";
  Harness harness("adder");
  harness.facts = {{"epoch", "3"}};
  const lens::testing::Results results = harness.run(inputs);
  CHECK(results.metric("a", "sum") == 36);
  CHECK(results.metric("b", "share") == 0.1);
  CHECK(results.metric("empty", "sum") == 0);
  CHECK(!results.metric("infinite", "sum"));
  CHECK(results.summary("global", "total") == 40);
  CHECK(!results.summary("bucket.kernel", "total"));
  REQUIRE(results.findings.size() == 1);
  CHECK(results.findings[0].message == "3");
  CHECK(results.findings[0].tensors == std::vector<std::string>{"b"});
  CHECK(failure_of([&] { return results.metric("a", "summ"); }) == "there is no metric 'summ'");
}

TEST_CASE("the harness shows bugs that small tensors hide from the host") {
  for (const auto& [bug, words] : lens::testing::Settings{{"merge", "'share' of 'a' is 0.9 with the host's cuts, but"},
                                                          {"update", "'share' of 'a'"},
                                                          {"rows", "'row_count' of 'a' is 2"},
                                                          {"tally", "'share' of 'a'"}}) {
    const Harness harness("adder", {{"bug", bug}});
    CHECK(harness.run(two_matrices(), Cuts{}).summary("global", "total") == 40);
    CHECK(failure_of([&] { return harness.run(two_matrices()); }).starts_with(words));
  }
  Harness whole_rows("adder", {{"bug", "rows"}});
  whole_rows.splits_rows = false;
  CHECK(whole_rows.run(two_matrices()).metric("a", "row_count") == 2);
}

TEST_CASE("the harness runs two-input analyzers") {
  const Input bytes = lens::testing::raw_tensor<std::int8_t>("b", LENS_I8, {3}, {1, -1, 2});
  const auto results = Harness("dot").run({lens::testing::pair(tensor("a", {3}, {1, 2, 3}), bytes)});
  CHECK(results.metric("a", "dot") == 5);
  CHECK(results.details.at("a") == "I8");
}

TEST_CASE("the harness explains what it cannot run") {
  CHECK(failure_of([] { return Harness("absent"); }) == "the plugin 'sample' has no analyzer 'absent'");
  CHECK(failure_of([] { return Harness("adder", {{"bugs", ""}}); }) == "the analyzer has no option 'bugs'");
  CHECK(failure_of([] { return Harness("adder", {{"bug", "throw"}}).run(two_matrices()); }) == "asked to throw");
  CHECK(failure_of([] { return Harness("dot").run(two_matrices()); }) == "'a' must be a pair() for this analyzer");
  CHECK(failure_of([] { return Harness("adder").run({tensor("a", {2}, {1})}); }).starts_with("the data of 'a'"));
}

TEST_CASE("the harness cuts a tensor as the host does") {
  for (const std::uint64_t row : {1, 3, 768, 65535, 65536, 65537, 200000, 2097152, 2097153, 5000000}) {
    const std::uint64_t total = (7000000 / row + 1) * row;
    const lens::core::Slabs slabs({total / row, row}, total);
    for (std::uint64_t i = 0; i < slabs.count(); ++i) {
      const lens::core::Range slab = slabs.slab(i);
      REQUIRE(Cuts{}.slab_at(slab.first, total, row) == slab.count);
      for (std::uint64_t first = slab.first; first < slab.end(); first = slabs.block_at(first, slab).end()) {
        REQUIRE(Cuts{}.block_at(first, slab.end(), row) == slabs.block_at(first, slab).count);
      }
    }
  }
}

TEST_CASE("the harness converts every dtype as the host does") {
  constexpr std::size_t count = 512;
  std::mt19937 random(1);
  for (lens_dtype dtype = 1; lens::is_dtype(dtype); ++dtype) {
    Input input{"w", dtype, {count}, std::vector<std::byte>(count * lens::traits(dtype).bytes)};
    for (std::byte& byte : input.bytes) byte = static_cast<std::byte>(random());
    const lens_tensor_info info = lens::testing::detail::info_of(input, 0);
    const lens::testing::detail::MemoryBlock copy(input, &info, 0, count);
    lens::core::Block real;
    const lens::Block ours(copy.abi()), theirs(real.point_at(&info, {0, count}, input.bytes.data()));
    const auto same = [](auto a, auto b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    CHECK(std::ranges::equal(ours.doubles(), theirs.doubles(), same));
    CHECK(std::ranges::equal(ours.floats(), theirs.floats(), same));
  }
}

}  // namespace

LENS_PLUGIN("sample", "", lens::analyzer<Adder>(), lens::analyzer<Dot>())
