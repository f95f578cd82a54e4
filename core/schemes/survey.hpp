#pragma once

#include "catalog/checkpoint.hpp"

namespace lens::core {

// Lets each scheme plugin join stored tensors into quantized weights, which become the checkpoint's derived tensors.
void recognise_schemes(Checkpoint& checkpoint, const Registry& registry, unsigned workers);

}  // namespace lens::core
