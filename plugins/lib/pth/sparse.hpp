#pragma once

#include "lib/pth/encodings.hpp"

namespace pth {

// Makes `spec` the dense form of what `_rebuild_sparse_tensor` would build from these arguments.
void describe_sparse(lens::TensorSpec& spec, const pickle::Node& arguments, const Bind& bind);

}  // namespace pth
