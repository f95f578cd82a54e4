// The flags that the commands which read checkpoints share, and the engine's options that they stand for.
#pragma once

#include "cli/arguments.hpp"
#include "engine/engine.hpp"

namespace lens::core {

FlagGroup rule_flags();
FlagGroup reading_flags();
FlagGroup output_flags();

RuleOptions rule_options(const Arguments& arguments);
RunOptions run_options(const Arguments& arguments);

// Those that were given, as settings for a plugin.
SettingValues toggles_among(std::initializer_list<const char*> flags, const Arguments& arguments);

}  // namespace lens::core
