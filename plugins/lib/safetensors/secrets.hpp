#pragma once

#include <string_view>

namespace safetensors {

// Trainers copy their whole command line into `__metadata__`. This errs on the side of hiding.
bool may_hold_secret(std::string_view text);

}  // namespace safetensors
