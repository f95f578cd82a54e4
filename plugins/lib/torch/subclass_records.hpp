// The classes and attributes of torchao's tensors, of which a walk finds only the plain tensors inside.
#pragma once

#include "lib/torch/walk.hpp"

namespace torch {

// The document of lib/subclasses. Empty if the leaves are in no such tensor.
std::string subclass_records(const pickle::Document& document, const std::vector<Leaf>& leaves);

}  // namespace torch
