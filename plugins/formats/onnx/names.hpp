// What exporters leave of the names in the model that they exported.
#pragma once

#include "uses.hpp"

namespace lens::onnx {

// "onnx::MatMul_12", "val_7", "531", "/fc/Constant_output_0": the exporter made it up.
bool is_generated(std::string_view name);

// "fc.weight", "bn.running_var"
bool is_torch_parameter(std::string_view name);

// The torch module that a node belongs to, such as "layers.0.q", if the exporter tells. The likeliest spelling is
// first.
std::vector<std::string> modules_of(const Node& node);

// Whether the exporter says that the node has taken the place of a batch norm. Its module is then the norm.
bool stands_for_batch_norm(const Node& node);

// What torch would call the tensor, by this use of it. The likeliest is first.
std::vector<std::string> names_by_use(const Use& use, bool has_own_partner);

std::string dotted(std::string_view module, std::string_view leaf);

}  // namespace lens::onnx
