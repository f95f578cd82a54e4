#pragma once

#include <functional>

#include "cli/arguments.hpp"
#include "engine/engine.hpp"

namespace lens::core {

// What the process gives to the command that it runs.
struct Context {
  Cluster& cluster;
  const Monitor& monitor;
};

struct Command {
  std::string name;
  std::string operands;  // as the usage line shows them
  std::string summary;
  std::string examples;
  std::vector<FlagGroup> flags;  // besides --help and --plugin-dir
  std::function<ExitCode(const Arguments&, Registry&, const Context&)> run;
  bool is_listed = true;
  bool gives_verdict = true;
};

Command analyze_command();
Command rules_command();
Command plugins_command();
Command plugin_command(const CommandOffer& offer);

// What `lens --generate` prints. It comes from the table of commands, so it covers those of plugins too.
std::string bash_completion(const std::vector<Command>& commands, Registry& registry);
std::string zsh_completion(const std::vector<Command>& commands, Registry& registry);
std::string man_page(const std::vector<Command>& commands);

}  // namespace lens::core
