#pragma once

#include <string>
#include <vector>

namespace lens::core {

// The whole program, given the words after its name. Returns the exit code.
int run(const std::vector<std::string>& typed);

}  // namespace lens::core
