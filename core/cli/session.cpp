#include "cli/session.hpp"

#include <array>

#include "cli/existing_file.hpp"
#include "cluster/wire.hpp"
#include "commands/instance.hpp"
#include "config/rules.hpp"
#include "proof/seen_bytes.hpp"
#include "report/csv.hpp"
#include "report/html.hpp"
#include "report/json.hpp"
#include "report/junit.hpp"
#include "report/terminal.hpp"
#include "schemes/survey.hpp"
#include "support/console.hpp"
#include "support/parallel.hpp"
#include "support/secrets.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

using Kind = Flag::Kind;

constexpr unsigned max_workers = 4096;

struct ThresholdFlag {
  const char* flag;
  const char* rule;
};

constexpr std::array<ThresholdFlag, 4> threshold_flags{{{"variance-threshold", "exploding-variance"},
                                                        {"spike-threshold", "extreme-spike"},
                                                        {"norm-threshold", "abnormal-norm"},
                                                        {"sparsity-threshold", "dead-layer"}}};

struct Writer {
  const char* flag;
  void (*write)(const Report&, Output&);
};

constexpr std::array<Writer, 5> writers{{{"json", write_json},
                                         {"html", write_html},
                                         {"junit", write_junit},
                                         {"csv", write_csv},
                                         {"save-baseline", write_baseline}}};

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

const FormatOffer* forced_format(const Arguments& arguments, Registry& registry) {
  const std::string id = arguments.text("format").value_or("auto");
  if (id == "auto") return nullptr;
  if (const FormatOffer* format = registry.find_format(id)) return format;
  throw usage_error(fmt::format("no plugin reads --format '{}'.{}", id, suggestion(id, format_choices(registry))));
}

Selection selection_from(const Arguments& arguments) {
  Selection selection;
  for (std::string& pattern : arguments.all("include")) selection.include.emplace_back(std::move(pattern));
  for (std::string& pattern : arguments.all("exclude")) selection.exclude.emplace_back(std::move(pattern));
  if (arguments.has("include-optimizer") && arguments.has("skip-optimizer")) {
    throw usage_error("--include-optimizer and --skip-optimizer contradict each other. Keep one.");
  }
  if (arguments.has("include-optimizer")) selection.optimizer = OptimizerState::counted;
  if (arguments.has("skip-optimizer")) selection.optimizer = OptimizerState::skipped;
  return selection;
}

SettingValues transport_settings(const Arguments& arguments) {
  SettingValues settings;
  for (const char* flag : {"anon", "requester-pays"}) {
    if (arguments.has(flag)) settings[flag] = "true";
  }
  return settings;
}

// Ranks name tensors and storages by their positions, so they must see the same ones.
std::string outline(const Checkpoint& checkpoint) {
  WireWriter wire;
  wire(checkpoint.open->storages.size(), checkpoint.derived.size(), checkpoint.size_bytes(),
       checkpoint.keeps_histograms);
  for (const Tensor& tensor : checkpoint.tensors)
    wire(tensor.name, tensor.dtype_name, tensor.shape, tensor.state, tensor.bucket, tensor.selected);
  return wire.bytes();
}

std::vector<std::string> writer_flags() {
  std::vector<std::string> flags{"save-manifest"};
  for (const Writer& writer : writers) flags.emplace_back(writer.flag);
  return flags;
}

}  // namespace

std::vector<std::string> format_choices(const Registry& registry) {
  std::vector<std::string> ids{"auto"};
  for (const FormatOffer* format : registry.formats()) {
    if ((format->table.flags & LENS_FORMAT_AUXILIARY) == 0) ids.emplace_back(format->table.id);
  }
  return ids;
}

FlagGroup rule_flags() {
  FlagGroup group{
      "Rules",
      {{"config,c", Kind::once, "FILE",
        "the rule config, or a bundled one such as lens:weightlens (default lens:recommended)"},
       {"fail-on", Kind::once, "LEVEL", "the severity that makes the exit code 1: error (default), warning or never"},
       {"baseline", Kind::once, "FILE",
        "accept the findings in this baseline or JSON report, and fail only on new ones"}}};
  for (const auto& [flag, rule] : threshold_flags) {
    group.flags.push_back({flag, Kind::once, "X", fmt::format("set the threshold of {}", rule)});
  }
  return group;
}

FlagGroup reading_flags() {
  return {"Reading",
          {{"include", Kind::repeated, "GLOB",
            "read only these tensors; * stays within a dot-separated segment, ** crosses them"},
           {"exclude", Kind::repeated, "GLOB", "do not read these tensors"},
           {"include-optimizer", Kind::toggle, "", "count optimizer state in the global statistics"},
           {"skip-optimizer", Kind::toggle, "", "do not read optimizer state, or other tensors kept beside the model"},
           {"headers-only", Kind::toggle, "", "check the structure, and read no weights"},
           {"format", Kind::once, "ID", "override recognition by content; `lens plugins` lists the formats"},
           {"num-workers", Kind::once, "N", "threads, or auto (default) for the CPUs that this process may use"},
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
           {"verbose,v", Kind::toggle, "", "print every finding and name, unfolded"}}};
}

Config configure(const Arguments& arguments, Registry& registry) {
  // A config may name any command's rules, metrics and section.
  if (arguments.has("config")) registry.load_commands();
  Config config = load_config(arguments.text("config").value_or(std::string(default_config)), registry);
  // A mistake in any section shows now, whichever command is running.
  for (const CommandOffer* command : registry.commands()) const CommandInstance checked(*command, config);
  if (const auto path = arguments.text("baseline")) {
    if (arguments.has("save-baseline"))
      throw usage_error("--save-baseline would leave out what --baseline accepts. Keep one.");
    config.baseline = Baseline(config.files.emplace_back(*path));
  }
  if (const auto level = arguments.choice("fail-on", {"warning", "error", "never"})) config.fail_on = FailOn(*level);
  for (const auto& [flag, rule] : threshold_flags) {
    if (const std::optional<double> value = arguments.number(flag)) set_param(config, rule, "threshold", *value);
  }
  if (arguments.number("sparsity-threshold") > 1) {
    throw usage_error("--sparsity-threshold is a share of zeros, so it could never be reached. Give it from 0 to 1.");
  }
  return config;
}

void withdraw_reports(const std::vector<std::string>& words, const Error& failure) {
  std::vector<std::string> tokens;
  for (const std::string& word : words) {
    const std::size_t equals = word.starts_with("--") ? word.find('=') : std::string::npos;
    tokens.push_back(word.substr(0, equals));
    if (equals != std::string::npos) tokens.push_back(word.substr(equals + 1));
  }
  if (tokens.empty()) return;
  const Config config;
  const AnalyzerSet analyzers(config.analyzers);
  // A target may stand where the command should.
  Report report{tokens.front().find('/') == std::string::npos ? tokens.front() : "", config, analyzers};
  report.failures.push_back(failure);
  for (std::size_t i = 0; i + 1 < tokens.size() && tokens[i] != "--"; ++i) {
    const auto* writer =
        std::ranges::find(writers, tokens[i], [](const Writer& w) { return fmt::format("--{}", w.flag); });
    const std::string& path = tokens[i + 1];
    if (writer == writers.end() || writer->write == write_baseline) continue;
    const auto is_baseline = [&](const std::string& flag, const std::string& value) {
      return flag == "--baseline" && is_same_file(value, path);
    };
    try {
      if (existing_at(path) != (writer->write == write_csv ? Existing::table : Existing::report) ||
          std::ranges::adjacent_find(tokens, is_baseline) != tokens.end())
        continue;
      Output out(path);
      writer->write(report, out);
      out.commit();
    } catch (const Error&) {
      print_note(fmt::format("{} could not be replaced, and is still the report of an earlier run", path));
    }
  }
}

Session::Session(const Arguments& arguments, Registry& registry, Cluster& cluster)
    : arguments_(arguments),
      registry_(registry),
      cluster_(cluster),
      config_(configure(arguments, registry)),
      open_options_{forced_format(arguments, registry), worker_count(arguments), !arguments.has("headers-only")},
      selection_(selection_from(arguments)),
      destinations_(arguments, cluster.is_first() ? writer_flags() : std::vector<std::string>(), registry.file_types()),
      transports_(registry, transport_settings(arguments)) {
  for (const std::string& file : config_.files) destinations_.protect(file);
  for (const std::string& target : targets()) destinations_.protect(target);
  destinations_.protect(arguments.text("manifest").value_or(""));
}

void Session::require_analyzer(std::string_view id) {
  const AnalyzerOffer* offer = registry_.find_analyzer(id);
  if (offer == nullptr)
    throw plugin_error(
        fmt::format("no plugin offers the analyzer '{}'. Reinstall lens; `lens plugins` shows what it has.", id));
  enable_analyzer(config_, *offer);
}

const std::vector<std::string>& Session::targets() const {
  return arguments_.operands().empty() ? config_.inputs : arguments_.operands();
}

Checkpoint Session::open(const std::string& address) {
  Checkpoint checkpoint;
  cluster_.together(
      "what a checkpoint holds", [&] { checkpoint = open_here(address); }, [&] { return outline(checkpoint); });
  return checkpoint;
}

bool Session::reaches_report() {
  cluster_.together(
      "when the run is complete", [] {}, [] { return std::string(); });
  return cluster_.is_first();
}

Checkpoint Session::open_here(const std::string& address) {
  destinations_.protect(address);
  Checkpoint checkpoint = open_checkpoint(address, registry_, transports_, open_options_);
  // Any other file is safe already, or is an earlier output that lies in the checkpoint's folder.
  for (const FileSource* file : checkpoint.open->targets.open_files()) {
    if (file->size() == 0) destinations_.protect(std::string(file->name()));
  }
  // Addresses that differ only in a secret or a version are displayed alike, and a report must still tell them apart.
  const bool is_name_taken = address_by_name_.try_emplace(checkpoint.target, address).first->second != address;
  if (is_name_taken && !checkpoint.open->targets.transport().is_local()) checkpoint.target = address;
  key_mismatches_by_content(checkpoint);
  checkpoint.keeps_histograms = arguments_.has("html");
  recognise_schemes(checkpoint, registry_, open_options_.workers);
  checkpoint.open->targets.confirm_refusals();
  classify(checkpoint, registry_, config_.buckets);
  select(checkpoint, selection_);
  return checkpoint;
}

ExitCode Session::publish(const Report& report) const {
  for (const std::string& note : report.notes) print_note(note);
  for (const Error& failure : report.failures) print_note(failure.what());
  for (const Checkpoint& checkpoint : report.checkpoints) {
    for (const Error& failure : checkpoint.failures) print_note(failure.what());
  }
  if (!destinations_.takes_standard_output()) {
    Output out("-");
    Screen screen = Screen::standard(out);
    write_terminal(report, {arguments_.has("tensors"), arguments_.has("verbose")}, screen);
    out.commit();
  }
  for (const Writer& writer : writers) {
    if (!arguments_.has(writer.flag)) continue;
    const std::string path = *arguments_.text(writer.flag);
    // A baseline from a run that stopped short would replace a whole one.
    if (writer.write == write_baseline && report.status() == Status::incomplete &&
        (!report.failures.empty() || existing_at(path) != Existing::nothing)) {
      print_note(fmt::format("{} was not written, because the check is incomplete.", path));
      continue;
    }
    Output out(path);
    writer.write(report, out);
    out.commit();
  }
  return report.exit_code();
}

}  // namespace lens::core
