#include "cli/flags.hpp"

#include "config/rules.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

using Kind = Flag::Kind;

constexpr unsigned max_workers = 4096;

unsigned worker_count(const Arguments& arguments) {
  const std::string text = arguments.text("num-workers").value_or("auto");
  if (text == "auto") return available_cpus();
  const double count = parse_number(text).value_or(0);
  if (count < 1 || count > max_workers || count != static_cast<unsigned>(count)) {
    throw usage_error(
        fmt::format("--num-workers needs 'auto' or a whole number from 1 to {}, not '{}'.", max_workers, text));
  }
  return static_cast<unsigned>(count);
}

std::uint64_t tensor_memory_bytes(const Arguments& arguments) {
  const std::optional<double> gibibytes = arguments.number("tensor-memory");
  return gibibytes ? static_cast<std::uint64_t>(std::clamp(*gibibytes * 0x1p30, 1.0, 0x1p62)) : 0;
}

Selection selection_from(const Arguments& arguments) {
  Selection selection;
  for (std::string& pattern : arguments.all("include")) selection.include.emplace_back(std::move(pattern));
  for (std::string& pattern : arguments.all("exclude")) selection.exclude.emplace_back(std::move(pattern));
  if (arguments.has("include-optimizer")) selection.optimizer = OptimizerState::counted;
  if (arguments.has("skip-optimizer")) selection.optimizer = OptimizerState::skipped;
  return selection;
}

}  // namespace

FlagGroup rule_flags() {
  FlagGroup group{
      "Rules",
      {{"config,c", Kind::once, "FILE",
        "the rule config, or a bundled one such as lens:weightlens (default lens:recommended)"},
       {"detector", Kind::repeated, "FILE",
        "run the detectors in this Python file; the config's rules judge their metrics"},
       {"fail-on", Kind::once, "LEVEL", "the severity that makes the exit code 1: error (default), warning or never"},
       {"baseline", Kind::once, "FILE",
        "accept the findings in this baseline or JSON report, and fail only on new ones"}}};
  for (const ThresholdFlag& flag : threshold_flags())
    group.flags.push_back({flag.name, Kind::once, "X", fmt::format("set the threshold of {}", flag.rule)});
  return group;
}

FlagGroup reading_flags() {
  return {
      "Reading",
      {{"include", Kind::repeated, "GLOB",
        "read only these tensors; * stays within a dot-separated segment, ** crosses them"},
       {"exclude", Kind::repeated, "GLOB", "do not read these tensors"},
       {"include-optimizer", Kind::toggle, "", "count optimizer state in the global statistics"},
       {"skip-optimizer", Kind::toggle, "", "do not read optimizer state, or other tensors kept beside the model"},
       {"headers-only", Kind::toggle, "", "check the structure, and read no weights"},
       {"no-hashes", Kind::toggle, "", "skip the SHA-256s that lie beside local files, which take a second reading"},
       {"format", Kind::once, "ID", "override recognition by content; `lens plugins` lists the formats"},
       {"num-workers", Kind::once, "N", "threads, or auto (default) for the CPUs that this process may use"},
       {"tensor-memory", Kind::once, "GIB", "what a detector may hold of whole tensors (default: half of the memory)"},
       {"mpi", Kind::toggle, "", "share the reading among the ranks of mpirun or srun"},
       {"anon", Kind::toggle, "", "send no credentials"},
       {"requester-pays", Kind::toggle, "", "accept the charges of a requester-pays bucket"}}};
}

FlagGroup output_flags() {
  return {"Output",
          {{"json", Kind::once, "FILE", "write the report as JSON; with - it is all that goes to standard output"},
           {"csv", Kind::once, "FILE", "write the tensor table as CSV; - as for --json"},
           {"html", Kind::once, "FILE", "write the report as one self-contained page, with histograms and maps"},
           {"junit", Kind::once, "FILE", "write the findings as a JUnit test report, for CI systems"},
           {"save-baseline", Kind::once, "FILE", "write the findings, for --baseline to accept"},
           {"tensors", Kind::toggle, "", "print a row for every tensor"},
           {"quiet,q", Kind::toggle, "", "print only the verdict and the findings"},
           {"verbose,v", Kind::toggle, "", "print every finding and name, unfolded"}}};
}

SettingValues toggles_among(std::initializer_list<const char*> flags, const Arguments& arguments) {
  SettingValues settings;
  for (const char* flag : flags) {
    if (arguments.has(flag)) settings[flag] = "true";
  }
  return settings;
}

RuleOptions rule_options(const Arguments& arguments) {
  RuleOptions options{arguments.text("config"), arguments.text("baseline")};
  options.detectors = arguments.all("detector");
  if (options.baseline && arguments.has("save-baseline"))
    throw usage_error("--save-baseline would leave out what --baseline accepts. Keep one.");
  if (const auto level = arguments.choice("fail-on", {"warning", "error", "never"})) options.fail_on = FailOn(*level);
  for (const ThresholdFlag& flag : threshold_flags()) {
    const std::optional<double> value = arguments.number(flag.name);
    if (value) options.thresholds[flag.rule] = *value;
    if (value > 1 && !flag.share_of.empty()) {
      throw usage_error(fmt::format("--{} is a share of {}, so it could never be reached. Give it from 0 to 1.",
                                    flag.name, flag.share_of));
    }
  }
  return options;
}

RunOptions run_options(const Arguments& arguments) {
  for (const auto& [flag, opposite] : {std::pair{"include-optimizer", "skip-optimizer"},
                                       {"no-hashes", "verify-sha256"},
                                       {"quiet", "verbose"},
                                       {"quiet", "tensors"}}) {
    if (arguments.has(flag) && arguments.has(opposite))
      throw usage_error(fmt::format("--{} and --{} contradict each other. Keep one.", flag, opposite));
  }
  for (const char* flag : {"seal", "save-manifest", "manifest", "verify-sha256"}) {
    if (arguments.has(flag) && arguments.has("headers-only"))
      throw usage_error(fmt::format("--{} needs the weights, which --headers-only does not read. Keep one.", flag));
  }
  return {.targets = arguments.operands(),
          .rules = rule_options(arguments),
          .selection = selection_from(arguments),
          .format = arguments.text("format").value_or("auto"),
          .workers = worker_count(arguments),
          .tensor_memory_bytes = tensor_memory_bytes(arguments),
          .headers_only = arguments.has("headers-only"),
          .keeps_histograms = arguments.has("html"),
          .sha256 = arguments.has("verify-sha256") ? Sha256::required
                    : arguments.has("no-hashes")   ? Sha256::never
                                                   : Sha256::if_local,
          .seals = arguments.has("seal"),
          .transport_settings = toggles_among({"anon", "requester-pays"}, arguments)};
}

}  // namespace lens::core
