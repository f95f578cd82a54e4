// Tells whether a pickle is too large, without keeping any of it.
#pragma once

#include <cstdint>

#include "lib/pickle/input.hpp"

namespace pickle {

// Estimates the memory of the pickle at `input`, as far as it can be read. TooLarge if that and `used_bytes` pass
// `limit_bytes`, or if it has too many opcodes or tensors. False if its opcodes cannot be followed without its objects.
bool count_ahead(Input input, std::uint64_t used_bytes, std::uint64_t limit_bytes);

}  // namespace pickle
