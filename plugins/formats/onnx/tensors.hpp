// Tells the host where each tensor's values lie: in the model's file, or in a data file beside it.
#pragma once

#include "model.hpp"

namespace lens::onnx {

void add_tensors(const Target& target, const Model& model, Catalog& catalog);

}  // namespace lens::onnx
