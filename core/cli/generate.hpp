// What `lens --generate` prints. It comes from the table of commands, so it covers those of plugins too.
#pragma once

#include "cli/command.hpp"

namespace lens::core {

std::string bash_completion(const std::vector<Command>& commands, Registry& registry);
std::string zsh_completion(const std::vector<Command>& commands, Registry& registry);
std::string man_page(const std::vector<Command>& commands);

}  // namespace lens::core
