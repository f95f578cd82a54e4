// The sections of a config that belong to plugins.
#pragma once

#include "config/config.hpp"

namespace lens::core {

// Hands a command or an analyzer those of `sections` that have this key. A mistake in one is the user's.
void configure_plugin(const Plugin& plugin, decltype(lens_command::configure) configure, void* instance,
                      std::string_view key, std::span<const Section> sections);

}  // namespace lens::core
