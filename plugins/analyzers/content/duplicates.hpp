// The detector of `duplicate-tensor`.
#pragma once

#include <lens/sdk/finding.hpp>
#include <lens/sdk/tensor.hpp>
#include <vector>

namespace lens::content {

// Untied tensors with one and the same distinctive content.
using EqualTensors = std::vector<Tensor>;

// Buffers, optimizer state and quantization tables repeat in healthy models.
bool should_be_unique(const Tensor& tensor);

// One finding for each cause, whatever the order of the sets and within them.
std::vector<Finding> find_duplicates(std::vector<EqualTensors> sets);

}  // namespace lens::content
