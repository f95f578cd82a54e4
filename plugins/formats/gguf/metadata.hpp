// The keys and values of a header.
#pragma once

#include <optional>
#include <string>

#include "cursor.hpp"

namespace lens::gguf {

struct Value {
  std::string json;                                     // long text and long arrays only give their length
  std::optional<std::uint64_t> natural = std::nullopt;  // if it is an integer, and not negative
  bool is_text = false;
  // For the document, where that differs: the length of an array of text, or a number for each layer. Empty if it
  // leaves the value out.
  std::optional<std::string> declared = std::nullopt;
};

// Reads a value's type, and the value.
Value read_value(Cursor& cursor);

}  // namespace lens::gguf
