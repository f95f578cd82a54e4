#pragma once

#include "catalog/open_files.hpp"

namespace lens::core {

// Gives a tensor's bytes, or none if it is damaged.
using ReadWhole = std::string (*)(const Tensor&);

// Lets each scheme plugin join stored tensors into quantized weights, which become the checkpoint's derived tensors.
void recognise_schemes(Checkpoint& checkpoint, const Registry& registry, unsigned workers, ReadWhole read_whole);

}  // namespace lens::core
