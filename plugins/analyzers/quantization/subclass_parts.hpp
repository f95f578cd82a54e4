// torchao's metadata lists the parts of each tensor that it has flattened for safetensors.
#pragma once

#include "declared.hpp"

namespace lens::quantization {

void find_absent_subclass_parts(const Model& model, const Checkpoint& checkpoint, Faults& faults);

}  // namespace lens::quantization
