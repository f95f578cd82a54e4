// What the commands that read checkpoints share: their flags, the config, and the way from an address to a report.
#pragma once

#include "catalog/classify.hpp"
#include "catalog/describe.hpp"
#include "cli/destinations.hpp"
#include "cluster/cluster.hpp"
#include "report/report.hpp"

namespace lens::core {

FlagGroup rule_flags();
FlagGroup reading_flags();
FlagGroup output_flags();

// What --format takes, from the plugins that are loaded.
std::vector<std::string> format_choices(const Registry& registry);

// The config that --config names, with the other flags of `rule_flags` applied.
Config configure(const Arguments& arguments, Registry& registry);

// For a run that ended without a report: replaces the earlier reports that its command line names by ones that say why.
// The words need not make a valid command.
void withdraw_reports(const std::vector<std::string>& words, const Error& failure);

class Session {
 public:
  Session(const Arguments& arguments, Registry& registry, Cluster& cluster);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const Selection& selection() const { return selection_; }
  [[nodiscard]] Transports& transports() { return transports_; }
  [[nodiscard]] Registry& registry() const { return registry_; }
  // Those of the command line, or else of the config.
  [[nodiscard]] const std::vector<std::string>& targets() const;
  [[nodiscard]] Crew crew() const { return {open_options_.workers, cluster_}; }

  // Whether or not the config lists it.
  void require_analyzer(std::string_view id);

  // Catalogued, classified and selected.
  Checkpoint open(const std::string& address);

  // Waits until every rank has come this far. Only the first goes on to publish, and decides the exit code of all.
  [[nodiscard]] bool reaches_report();

  // Writes every output that was asked for, and prints the failures.
  [[nodiscard]] ExitCode publish(const Report& report) const;

 private:
  Checkpoint open_here(const std::string& address);

  const Arguments& arguments_;
  Registry& registry_;
  Cluster& cluster_;
  Config config_;
  OpenOptions open_options_;
  Selection selection_;
  Destinations destinations_;
  Transports transports_;
  std::map<std::string, std::string> address_by_name_;
};

}  // namespace lens::core
