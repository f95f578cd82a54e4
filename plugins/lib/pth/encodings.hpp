// Tensors whose values are not simply their stored elements.
#pragma once

#include <functional>

#include "lib/pth/record.hpp"

namespace pth {

// Finds the data of a tensor that is an argument of another.
using Bind = std::function<StoredView(const pickle::Node& tensor)>;

// Sets the dtype, and if it needs one the encoding, of a spec that has its shape and its piece.
void set_element_type(lens::TensorSpec& spec, const StoredView& stored, const Bind& bind);

// Makes `spec` the dense form of what `_rebuild_sparse_tensor` would build from these arguments.
void describe_sparse(lens::TensorSpec& spec, const pickle::Node& arguments, const Bind& bind);

}  // namespace pth
