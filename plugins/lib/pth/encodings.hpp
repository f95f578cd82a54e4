// Tensors whose values are not simply their stored elements.
#pragma once

#include <functional>

#include "lib/pth/record.hpp"

namespace pth {

// Finds the data of a tensor that is an argument of another.
using Bind = std::function<StoredView(const pickle::Node& tensor)>;

// Sets the dtype, and if it needs one the encoding, of a spec that has its shape and its piece.
void set_element_type(lens::TensorSpec& spec, const StoredView& stored, const Bind& bind);

}  // namespace pth
