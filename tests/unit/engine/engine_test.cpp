// The engine with the bundled plugins and a few of the test's own, and no command line.
#include "engine/engine.hpp"

#include <future>
#include <latch>
#include <set>

#include <lens/sdk/analyzer.hpp>

#include "unit/core/folder.hpp"
#include "unit/core/support.hpp"

namespace lens::core {
namespace {

const std::string clean = LENS_DEMO "/clean.pth";
const std::string zeroed = LENS_DEMO "/corrupted_zero.pth";
const std::string spiked = LENS_DEMO "/corrupted_spike.pth";

struct Idle {
  struct State {};
  static void update(State& /*state*/, const Block& /*block*/) {}
  static void merge(State& /*state*/, const State& /*next*/) {}
  static void finish(const State& /*state*/, const lens::Tensor& /*tensor*/, Metrics& /*metrics*/) {}
};

// Says its option for each tensor, as a plugin's `note` does, on the workers' threads.
struct Talker : Idle {
  static AnalyzerSpec spec() { return {"talker", "", {{"word", LENS_OPTION_TEXT, "", ""}}}; }
  explicit Talker(const Options& options) : word(options.text("word")) {}
  void finish(const State& /*state*/, const lens::Tensor& /*tensor*/, Metrics& /*metrics*/) const { log_note(word); }
  std::string word;
};

// Each of its metrics is that of the link before it plus one, and is known only once the checkpoint is scanned.
template <int position>
struct Link : Idle {
  static constexpr std::array names{"std", "first", "second"};
  static AnalyzerSpec spec() {
    return {
        .id = names[position], .description = "", .metrics = {{names[position], ""}}, .needs = {names[position - 1]}};
  }
  static void finish_checkpoint(lens::Checkpoint& checkpoint) {
    for (const lens::Tensor& tensor : checkpoint.tensors())
      checkpoint.set_metric(tensor, names[position], checkpoint.metric(tensor, names[position - 1]).value_or(NAN) + 1);
  }
};

template <AnalyzerSpec (*declared)()>
struct Declaring : Idle {
  static AnalyzerSpec spec() { return declared(); }
};

AnalyzerSpec needy() { return {.id = "needy", .description = "", .needs = {"unheard_of"}}; }
AnalyzerSpec modest() { return {.id = "modest", .description = "", .uses = {"unheard_of", "std"}, .tags = {"mask"}}; }
AnalyzerSpec misspelt() { return {.id = "misspelt", .description = "", .tags = {"msak"}}; }
AnalyzerSpec hen() { return {.id = "hen", .description = "", .metrics = {{"hens", ""}}, .needs = {"eggs"}}; }
AnalyzerSpec egg() { return {.id = "egg", .description = "", .metrics = {{"eggs", ""}}, .uses = {"hens"}}; }
AnalyzerSpec stray() { return {.id = "stray", .description = ""}; }

struct MisspeltPair : Idle {
  static AnalyzerSpec spec() { return {.id = "misspelt-pair", .description = "", .tags = {"msak"}}; }
  static void update(State& /*state*/, const Block& /*base*/, const Block& /*other*/) {}
};

struct Host {
  Host() {
    static const std::array extensions{
        analyzer<Talker>(),           analyzer<Link<1>>(),           analyzer<Link<2>>(),
        analyzer<Declaring<needy>>(), analyzer<Declaring<modest>>(), analyzer<Declaring<misspelt>>(),
        analyzer<Declaring<hen>>(),   analyzer<Declaring<egg>>(),    analyzer<MisspeltPair>()};
    static const lens_plugin plugin{LENS_ABI_VERSION,  sizeof plugin,    "test", "1", "",
                                    extensions.data(), extensions.size()};
    registry.add(&plugin, "linked in");
  }

  Report run_only(const std::string& analyzers) {
    return run_engine({.targets = {clean}, .rules = {folder.write("c.yaml", "extends: []\nanalyzers: " + analyzers)}},
                      registry);
  }

  Folder folder;
  Registry registry{{LENS_PLUGINS}};
};

// What one run has told its monitor. Its first pass waits until the other run is in one too.
struct Observer {
  explicit Observer(std::latch& both_scanning)
      : monitor{[this](std::string_view text) {
                  const std::lock_guard lock(mutex);
                  notes.emplace_back(text);
                },
                [this, &both_scanning](std::uint64_t done, std::uint64_t total) {
                  if (steps.empty()) both_scanning.arrive_and_wait();
                  steps.push_back(done);
                  total_bytes = total;
                  is_scanning = true;
                }} {}

  std::mutex mutex;
  std::vector<std::string> notes;
  std::vector<std::uint64_t> steps;
  std::uint64_t total_bytes = 0;
  std::atomic<bool> is_scanning = false;
  Monitor monitor;
};

std::vector<std::string> errors_of(const Report& report) {
  std::vector<std::string> rules;
  for (const Finding& finding : report.checkpoints.back().findings) {
    if (finding.severity == Severity::error) rules.push_back(finding.rule);
  }
  return rules;
}

TEST_CASE_FIXTURE(Host, "two runs at once each have their own report, notes and progress") {
  std::latch both_scanning(2);
  Observer first(both_scanning), second(both_scanning);
  const auto start = [&](const std::string& target, const std::string& word, const Observer& observer) {
    const std::string config = folder.write(word, fmt::format("analyzers: {{talker: {{word: {}}}}}", word));
    return std::async(std::launch::async, run_engine, RunOptions{.targets = {target}, .rules = {config}, .workers = 3},
                      std::ref(registry), observer.monitor);
  };
  auto of_zeroed = start(zeroed, "one", first);
  auto of_spiked = start(spiked, "two", second);
  const Report report = of_zeroed.get();
  CHECK(errors_of(report) == std::vector<std::string>{"dead-layer"});
  CHECK(errors_of(of_spiked.get()) == std::vector<std::string>{"extreme-spike"});
  const Coverage coverage = report.checkpoints.front().coverage();
  CHECK(first.notes == std::vector<std::string>(coverage.read - coverage.tied, "one"));
  CHECK(second.notes == std::vector<std::string>(coverage.read - coverage.tied, "two"));
  for (const Observer* observer : {&first, &second}) {
    CHECK(observer->total_bytes == coverage.bytes_read);
    CHECK(observer->steps.size() > 2);
    CHECK(observer->steps.front() == 0);
    CHECK(observer->steps.back() == coverage.bytes_read);
    CHECK(std::ranges::is_sorted(observer->steps));
  }
}

TEST_CASE_FIXTURE(Host, "cancelling a run stops neither the one beside it nor a later one") {
  std::latch both_scanning(2);
  Observer cancelled(both_scanning), spared(both_scanning);
  cancelled.monitor.is_cancelled = [&] { return cancelled.is_scanning.load(); };
  auto stopped =
      std::async(std::launch::async, [&] { return run_engine({.targets = {clean}}, registry, cancelled.monitor); });
  const Report diff = run_engine({.command = "diff", .targets = {clean, spiked}}, registry, spared.monitor);
  check_refusal([&] { stopped.get(); }, "interrupted");
  CHECK(cancelled.steps.back() == cancelled.total_bytes);
  CHECK(diff.exit_code() == ExitCode::finding);
  CHECK(diff.body->verdict().find("differ") != std::string::npos);
  CHECK(run_engine({.targets = {clean}}, registry).exit_code() == ExitCode::pass);
}

TEST_CASE_FIXTURE(Host, "a target that cannot be checked is in the report, and a wrong option is thrown") {
  const Report report = run_engine({.targets = {clean + ".absent", clean}}, registry);
  CHECK(report.failures.size() == 1);
  CHECK(report.checkpoints.size() == 1);
  check_refusal([&] { run_engine({.command = "dif"}, registry); }, "no plugin offers the command 'dif'");
}

TEST_CASE_FIXTURE(Host, "an analyzer gets the metrics that it needs, whatever the config lists, and in any order") {
  for (const char* analyzers :
       {"{second: {}}", "{second: {}, first: {}, stats: {}}", "{stats: {}, first: {}, second: {}}"}) {
    const Report report = run_only(analyzers);
    const auto metric = [&](const char* name) {
      const auto found = std::ranges::find(report.tensor_metrics, name, &Metric::name);
      return report.checkpoints.front().tensors.front().metrics.values().at(found - report.tensor_metrics.begin());
    };
    CHECK(metric("second") == metric("std") + 1 + 1);
  }
}

// Enough experts for every pass to take several threads. One lacks a matrix, and one is at a foreign scale.
std::string mixture_of_experts() {
  Random random(1);
  std::string header, data;
  for (int i = 0; i < 4 * 1024; ++i) {
    if (i == 2051) continue;
    const std::size_t begin = data.size();
    for (int value = 0; value < 64; ++value) {
      const float weight = (static_cast<float>(random.below(2001)) - 1000.5F) * (i == 3000 ? 1e-2F : 2e-5F);
      data.append(reinterpret_cast<const char*>(&weight), sizeof weight);
    }
    header +=
        fmt::format(R"({}"layers.{}.experts.{}.{}.weight":{{"dtype":"F32","shape":[8,8],"data_offsets":[{},{}]}})",
                    i == 0 ? '{' : ',', i / 512, i / 2 % 256, i % 2 == 0 ? "up" : "down", begin, data.size());
  }
  const std::uint64_t length = header.size() + 1;
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + '}' + data;
}

TEST_CASE_FIXTURE(Host, "very many tensors give the same metrics and findings on any number of workers") {
  const std::string target = folder.write("experts.safetensors", mixture_of_experts());
  const auto outcome = [&](unsigned workers) {
    const Report report = run_engine({.targets = {target}, .workers = workers}, registry);
    std::string metrics;
    for (const Tensor& tensor : report.checkpoints.at(0).tensors) {
      const std::vector<double> values = tensor.metrics.values();
      metrics.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
    }
    std::set<std::string> found;
    for (const Finding& finding : report.checkpoints.at(0).findings) found.insert(finding.tensors.at(0));
    CHECK(found == std::set<std::string>{"layers.4.experts.1.down.weight", "layers.5.experts.220.up.weight"});
    return metrics;
  };
  CHECK((outcome(1) == outcome(4)));
}

TEST_CASE_FIXTURE(Host, "what an analyzer declares is checked before any weight is read") {
  check_refusal([&] { run_only("{needy: {}}"); }, "needs the metric 'unheard_of', which no plugin measures");
  check_refusal([&] { run_only("{misspelt: {}}"); }, "Did you mean 'mask'?");
  check_refusal([&] { run_only("{hen: {}}"); }, "'hen' and 'egg' wait for each other's metrics");
  CHECK(run_only("{modest: {}}").tensor_metrics.empty());
}

TEST_CASE_FIXTURE(Host, "the tags of a two-input analyzer are checked too") {
  check_refusal([&] { run_only("{misspelt-pair: {}}"); }, "Did you mean 'mask'?");
}

TEST_CASE_FIXTURE(Host, "a plugin that was refused is refused again, and none of it is used") {
  static const lens_digest incomplete{};
  static const std::array extensions{analyzer<Declaring<stray>>(), lens_extension{LENS_EXT_DIGEST, &incomplete}};
  static const lens_plugin plugin{LENS_ABI_VERSION,  sizeof plugin,    "half", "1", "",
                                  extensions.data(), extensions.size()};
  for (int attempt = 0; attempt < 2; ++attempt) {
    check_refusal([&] { registry.add(&plugin, "half.so"); }, "lacks a mandatory field");
    check_refusal([&] { run_only("{stray: {}}"); }, "no plugin offers the analyzer 'stray'");
  }
}

TEST_CASE_FIXTURE(Host, "'auto' is among the choices for a misspelt format") {
  check_refusal([&] { run_engine({.targets = {clean}, .format = "atuo"}, registry); }, "Did you mean 'auto'?");
}

}  // namespace
}  // namespace lens::core
