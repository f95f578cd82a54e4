#pragma once

#include <string>

#include "lib/pickle/arena.hpp"
#include "lib/pickle/input.hpp"
#include "lib/pickle/opcodes.hpp"

namespace pickle {

// LENS_DAMAGED for a number that is no code point.
void append_utf8(std::string& text, std::uint32_t code);

// Protocol 0 writes a persistent id as Python prints it. Gives the tuple again for one of torch's storages, and the
// text for any other.
Node* printed_id(std::string_view text, Arena& arena);

// Reads the operand of an opcode that pushes a number, a string or a constant. LENS_DAMAGED for any other opcode.
Node* read_literal(Op op, Input& input, Arena& arena);

}  // namespace pickle
