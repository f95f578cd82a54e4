#pragma once

#include "model/tensor.hpp"
#include "scan/reader.hpp"

namespace lens::core {

struct OpenInput {
  const Tensor* tensor;
  std::shared_ptr<const Reader> reader;
};

// Reads all of a tensor now, in order, and keeps it for any number of readers and any order.
std::unique_ptr<Reader> staged_reader(const Tensor& tensor, const Reader& from);

// Reads a tensor that has a derivation, given readers of its inputs.
std::unique_ptr<Reader> derived_reader(const Tensor& tensor, std::vector<OpenInput> inputs);

}  // namespace lens::core
