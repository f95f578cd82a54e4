// What is left of a pickle that breaks off.
#pragma once

#include <vector>

#include "lib/pickle/arena.hpp"

namespace pickle {

struct Stack {
  std::vector<Node*> values;
  std::vector<std::size_t> marks;  // positions in `values`
};

// A pickle says where a value belongs only after the value. This guesses the opcodes that a pickler would have gone on
// to write, and returns the root. Every value stays reachable, though perhaps by another path than was meant.
const Node& close_containers(Stack stack, Arena& arena);

}  // namespace pickle
