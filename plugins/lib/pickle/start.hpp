#pragma once

#include <string_view>

namespace pickle {

// Protocols 0 and 1 have no signature, and protocol 0 is printable. So the first opcodes are tried out.
bool begins_without_protocol(std::string_view head);

// The opcodes that a container or an object of those protocols begins with.
inline bool is_first_opcode(char byte) { return std::string_view("(c}]").find(byte) != std::string_view::npos; }

}  // namespace pickle
