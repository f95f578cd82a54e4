#pragma once

#include "catalog/tensor.hpp"
#include "scan/reader.hpp"

namespace lens::core {

struct OpenInput {
  const Tensor* tensor;
  std::unique_ptr<Reader> reader;
};

// Reads a tensor that has a derivation, given readers of its inputs.
std::unique_ptr<Reader> derived_reader(const Tensor& tensor, std::vector<OpenInput> inputs);

}  // namespace lens::core
