// Names in an export say little, so the graph tells what each tensor is for.
#pragma once

#include "uses.hpp"

namespace lens::onnx {

// The document "classes".
std::string describe_classes(const Model& model, const std::vector<std::vector<Use>>& uses);

}  // namespace lens::onnx
