// What the nodes of a graph do with each tensor.
#pragma once

#include "model.hpp"

namespace lens::onnx {

// If a tensor has several, the first counts.
enum class Job {
  codes,
  scale,
  zero_point,
  kernel,
  gates,  // a recurrent layer's matrices
  embedding,
  gate_bias,
  bias,
  norm_scale,
  norm_shift,
  mean,
  variance,
  slope,
  operand,  // a learned token, or as well a mask or a table
  setting,  // a shape, a factor, an initial state
};

struct Use {
  const Node* node;
  std::size_t input;
  Job job;
  std::string_view name;       // its own, or the one that an Identity gave it
  bool is_transposed;          // the node takes it as [in, out]
  bool is_reshaped;            // on its way to the node
  std::size_t partner = none;  // the bias of a kernel or of a norm's scale
  std::string_view partner_name = {};
};

// For each of the model's tensors, in the order of the nodes.
std::vector<std::vector<Use>> find_uses(const Model& model);

Job job_of(const Stored& tensor, const std::vector<Use>& uses);

// The inputs of nodes that nothing in the model gives a value.
std::vector<std::string> find_undefined(const Model& model);

}  // namespace lens::onnx
