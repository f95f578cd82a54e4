// What each tensor was before the export, as far as the graph tells.
#pragma once

#include "uses.hpp"

namespace lens::onnx {

// The document "origins", which lib/alignment/origins.hpp explains.
std::string describe_origins(const Model& model, const std::vector<std::vector<Use>>& uses);

}  // namespace lens::onnx
