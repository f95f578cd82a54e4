// The commands that read checkpoints: from their flags to the engine, and from its report to the outputs.
#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/flags.hpp"
#include "cli/outputs.hpp"
#include "cli/signals.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

Flag seal_flag() {
  return {"seal", Flag::Kind::toggle, "",
          "write a manifest beside each checkpoint that passes; every command verifies it"};
}

FlagGroup store_flags() {
  return {"Many checkpoints", {{"recursive,r", Flag::Kind::toggle, "", "check every checkpoint below each target"}}};
}

FlagGroup proof_flags() {
  return {
      "Proof",
      {seal_flag(),
       {"save-manifest", Flag::Kind::once, "FILE", "store each tensor's hash and metrics"},
       {"manifest", Flag::Kind::once, "FILE", "find any changed bit, and any added or lost tensor, against a manifest"},
       {"verify-sha256", Flag::Kind::toggle, "",
        "require a known SHA-256 for each file of weights, and verify those of remote files too"}}};
}

FlagGroup adapter_flags() {
  return {"Adapters",
          {{"base", Flag::Kind::once, "TARGET", "check that a LoRA adapter fits this model, by its headers"}}};
}

ExitCode check(RunOptions options, const Arguments& arguments, Registry& registry, const Context& context) {
  const bool is_first = context.cluster.is_first();
  const Destinations destinations(arguments, is_first ? writer_flags() : std::vector<std::string>(),
                                  registry.file_types());
  options.cluster = &context.cluster;
  options.reports_hashes =
      std::ranges::any_of(writer_flags(), [&](const std::string& flag) { return arguments.has(flag); });
  options.check_input = [&](const std::string& path) { destinations.protect(path); };
  options.print = [&](const Row& line) {
    Output out(destinations.takes_standard_output() ? Output::standard_error : "-");
    screen_on(out).line(line);
    out.commit();
  };
  options.on_stopped = forget_interrupt;
  Report report = run_engine(options, registry, context.monitor);
  // The first rank decides the exit code of all.
  if (!is_first) return ExitCode::pass;
  publish(report, arguments, destinations);
  const ExitCode code = report.exit_code();
  // The process is about to end, which frees them much faster than their destructors would.
  static auto& reported = *new decltype(report.checkpoints);
  reported.swap(report.checkpoints);
  return code;
}

ExitCode run_analyze(const Arguments& arguments, Registry& registry, const Context& context) {
  RunOptions options = run_options(arguments);
  options.manifest = arguments.text("manifest");
  options.base = arguments.text("base");
  options.is_for_manifest = arguments.has("save-manifest");
  options.is_recursive = arguments.has("recursive");
  return check(std::move(options), arguments, registry, context);
}

}  // namespace

Command analyze_command() {
  return {analyze_command_id,
          "[TARGET...]",
          "Is this checkpoint whole and healthy? If not, what is wrong, where, and what should I do?",
          "  lens analyze model.safetensors\n"
          "  lens analyze --config rules.yaml\n"
          "  lens analyze runs/step_1000/ --fail-on warning --json report.json\n"
          "  lens analyze hf://distilbert/distilgpt2 --include '**.mlp.**' --tensors\n"
          "  lens analyze adapter/ --base hf://distilbert/distilgpt2\n"
          "  lens analyze --recursive ~/.cache/huggingface/hub\n"
          "  lens analyze release/ --seal\n"
          "  lens analyze copy/ --manifest original.manifest\n",
          {rule_flags(), reading_flags(), store_flags(), proof_flags(), adapter_flags(), output_flags()},
          run_analyze};
}

Command plugin_command(const CommandOffer& offer) {
  const lens_command& table = offer.table;
  FlagGroup own{fmt::format("For {}", table.id), {}};
  for (std::size_t i = 0; i < table.option_count; ++i) {
    const lens_option_info option = widened(table.options[i]);
    const Flag::Kind kind = option.type == LENS_OPTION_BOOLEAN  ? Flag::Kind::toggle
                            : option.type == LENS_OPTION_NUMBER ? Flag::Kind::once
                                                                : Flag::Kind::repeated;
    own.flags.push_back({option.name, kind, option.default_value, option.description});
  }
  if ((table.flags & LENS_COMMAND_SEALS) != 0) own.flags.push_back(seal_flag());
  std::vector<FlagGroup> groups{rule_flags(), reading_flags(), output_flags()};
  if (!own.flags.empty()) groups.insert(groups.begin(), own);
  const auto run = [own, id = table.id](const Arguments& arguments, Registry& registry, const Context& context) {
    RunOptions options = run_options(arguments);
    options.command = id;
    options.command_settings = toggles_among({"headers-only", "tensors", "verbose"}, arguments);
    for (const Flag& flag : own.flags) {
      if (!arguments.has(flag.name)) continue;
      options.command_settings[flag.name] = flag.kind == Flag::Kind::toggle ? "true"
                                            : flag.kind == Flag::Kind::once ? exact_number(*arguments.number(flag.name))
                                                                            : joined(arguments.all(flag.name), ",");
    }
    return check(std::move(options), arguments, registry, context);
  };
  return {
      table.id, table.operands, table.summary, table.examples, groups, run, (table.flags & LENS_COMMAND_UNLISTED) == 0};
}

}  // namespace lens::core
