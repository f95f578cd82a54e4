#pragma once

#include <string_view>

#include "lib/pickle/arena.hpp"

namespace npy {

// Parses a Python literal of dicts, lists, tuples, texts, integers and booleans. Anything else is LENS_DAMAGED.
// Texts come out as UTF-8.
const pickle::Node& parse_literal(std::string_view text, bool is_utf8, pickle::Arena& arena);

}  // namespace npy
