#pragma once

#include <string>

namespace lens::fuzz {

// A change that random bytes seldom make: a number at the edge of its type, or a word or JSON value of another kind.
std::string mutated(std::string input, unsigned seed);

}  // namespace lens::fuzz
