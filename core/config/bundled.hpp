#pragma once

#include <span>
#include <string_view>

namespace lens::core {

struct BundledConfig {
  std::string_view name;  // "lens:recommended"
  std::string_view text;
};

// The files of configs/, compiled in so that the host needs nothing beside it but its plugins.
std::span<const BundledConfig> bundled_configs();

}  // namespace lens::core
