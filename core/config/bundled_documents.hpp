// The bundled configs, each parsed once.
#pragma once

#include <thread>

#include "config/yaml.hpp"

namespace lens::core {

// Throws if there is none of this name. Safe on any thread.
const Node& bundled_document(const std::string& name);

// Parses them on a thread of its own, since that takes about as long as loading the plugins.
std::jthread parse_bundled_documents();

}  // namespace lens::core
