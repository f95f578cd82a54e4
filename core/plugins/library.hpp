// Shared libraries on disk.
#pragma once

#include "support/basics.hpp"

namespace lens::core {

std::string bundled_plugin_folder();
bool is_folder(const std::string& path);

// The absolute, resolved paths of the shared libraries in a folder, sorted by name.
std::vector<std::string> libraries_in(const std::string& folder);

// Loads a library for good, and calls its entry point.
const lens_plugin* enter_library(const std::string& path);

}  // namespace lens::core
