#pragma once

#include <span>
#include <thread>

#include "config/yaml.hpp"

namespace lens::core {

struct BundledConfig {
  std::string_view name;  // "lens:recommended"
  std::string_view text;
};

// The files of configs/, compiled in so that the host needs nothing beside it but its plugins.
std::span<const BundledConfig> bundled_configs();

// Each is parsed once. Throws if there is none of this name. Safe on any thread.
const Node& bundled_document(const std::string& name);

// Parses them on a thread of its own, since that takes about as long as loading the plugins.
std::jthread parse_bundled_documents();

}  // namespace lens::core
