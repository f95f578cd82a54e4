// Values that are stored as a list of numbers, such as F16 in varints, and so have no fixed places.
#pragma once

#include "model.hpp"
#include "types.hpp"

namespace lens::onnx {

// The first call goes through the whole list, and throws LENS_DAMAGED unless it has the length that the shape needs.
TensorSpec::Read number_reader(const Source& source, const Stored& tensor, const Type& type);

}  // namespace lens::onnx
