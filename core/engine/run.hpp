// What every command of one run shares, and the steps that all of them take.
#pragma once

#include "engine/engine.hpp"
#include "rules/judge.hpp"
#include "scan/analyzers.hpp"

namespace lens::core {

class Run {
 public:
  Run(RunOptions given, Registry& plugins);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  [[nodiscard]] const std::vector<std::string>& targets() const {
    return options.targets.empty() ? config.inputs : options.targets;
  }
  [[nodiscard]] Workers workers() {
    return {options.workers, options.cluster != nullptr ? *options.cluster : alone_, options.tensor_memory_bytes};
  }
  [[nodiscard]] Report empty_report() const;

  // No weight of a base is read, and --format and the selection are not meant for it.
  enum class Purpose { target, base };

  // Catalogued, classified and selected.
  Checkpoint open(const std::string& address, Purpose purpose = Purpose::target);

  // Enough of the analyzers to verify a seal.
  const AnalyzerSet& hashers();

  const RunOptions options;
  Registry& registry;
  const Config config;
  const AnalyzerSet analyzers;
  Judge judge;
  Transports transports;
  bool headers_only = options.headers_only;  // also if the command never reads weights

 private:
  Checkpoint open_here(const std::string& address, Purpose purpose);

  const FormatOffer* format_;
  Cluster alone_;
  std::optional<AnalyzerSet> hashers_;
  std::map<std::string, std::string> address_by_name_;
};

// These add their checkpoints and failures to the report.
void analyze(Run& run, Report& report);
void run_plugin_command(const CommandOffer& offer, const std::shared_ptr<Run>& run, Report& report);

}  // namespace lens::core
