#include "engine/engine.hpp"

#include "config/rules.hpp"
#include "engine/command_instance.hpp"
#include "engine/gates.hpp"
#include "engine/run.hpp"

namespace lens::core {
namespace {

const CommandOffer* plugin_command_named(const std::string& id, Registry& registry) {
  if (id == analyze_command_id) return nullptr;
  registry.load_commands();
  for (const CommandOffer* offer : registry.commands()) {
    if (offer->table.id == id) return offer;
  }
  throw usage_error(fmt::format("no plugin offers the command '{}'. `lens plugins` shows what there is.", id));
}

}  // namespace

Config configure(const RuleOptions& options, Registry& registry) {
  // A config may name any command's rules, metrics and section. Loaders wait beside the commands.
  if (options.config || !options.detectors.empty()) registry.load_commands();
  Config config = load_config(options.config.value_or(std::string(default_config)), registry);
  if (!options.detectors.empty()) {
    config.detectors = std::make_shared<const Detectors>(options.detectors, registry);
    for (const AnalyzerOffer& offer : config.detectors->offers()) enable_analyzer(config, offer, registry);
    config.files.insert(config.files.end(), options.detectors.begin(), options.detectors.end());
  }
  // A mistake in any section shows now, whichever command is running.
  for (const CommandOffer* command : registry.commands()) const CommandInstance checked(*command, config);
  AnalyzerSet(config.analyzers, config.sections).check_sections();
  if (options.baseline) config.baseline = Baseline(config.files.emplace_back(*options.baseline));
  config.fail_on = options.fail_on.value_or(config.fail_on);
  for (const auto& [rule, value] : options.thresholds) set_param(config, rule, "threshold", value);
  return config;
}

Report run_engine(const RunOptions& options, Registry& registry, const Monitor& monitor) {
  const MonitorScope scope(monitor);
  const CommandOffer* command = plugin_command_named(options.command, registry);
  const auto run = std::make_shared<Run>(options, registry);
  Report report = run->empty_report();
  const bool is_live = command != nullptr && (command->table.flags & LENS_COMMAND_LIVE) != 0;
  if (is_live) std::ranges::for_each(idle_detectors(run->config, run->judge, nullptr), log_note);
  command != nullptr ? run_plugin_command(*command, run, report) : analyze(*run, report);
  throw_if_cancelled();
  if (!is_live) std::ranges::move(idle_detectors(run->config, run->judge, &report), std::back_inserter(report.notes));

  run->workers().cluster.together(
      "when the run is complete", [] {}, [] { return std::string(); });
  return report;
}

}  // namespace lens::core
