// What loading a pickle in Python would run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <lens/sdk/source.hpp>

#include "lib/pickle/document.hpp"

namespace torch {

// Whether a dotted path is, or goes through, something that runs code or commands or reaches files or the network.
bool is_unsafe(std::string_view path);

// Sorted, and each once. Covers a document that failed to load, and pickles inside it, which are read from `source`.
std::vector<std::string> unsafe_imports(const pickle::Document& document, const lens::Source& source);

}  // namespace torch
