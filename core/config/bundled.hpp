// The files of configs/ are compiled in, so that the host needs nothing beside it but its plugins. They are parsed by
// the build, since that would take a third of the time of a small run.
#pragma once

#include <span>

#include "config/yaml.hpp"

namespace lens::core {

struct BundledConfig {
  std::string_view name;  // "lens:recommended"
  std::string_view nodes;
};

// The build generates it, with compile_configs.cpp.
std::span<const BundledConfig> bundled_configs();

// A document as the `nodes` of a bundled config.
std::string flattened(const Node& root);

// Each is built once. Throws if there is none of this name. Safe on any thread.
const Node& bundled_document(const std::string& name);

}  // namespace lens::core
