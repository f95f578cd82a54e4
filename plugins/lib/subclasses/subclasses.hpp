// How formats tell schemes about torchao's tensor subclasses: in a document with the form of torchao's own metadata,
//
//   {"fc.weight": {"_type": "Int8Tensor", "_data": {"block_size": [1, 64]}, "_tensor_data_names": ["qdata", "scale"]}}
//
// A dtype or an enum is {"_data": its name or number}. A part that is a subclass itself has an entry of its own.
#pragma once

#include <string>

#include "lib/dotted/dotted.hpp"

namespace subclasses {

inline constexpr const char* document_name = "subclasses";

// A pickle has the parts of "fc.weight" below that name, and safetensors as "fc._weight_qdata".
inline std::string flat_stem(std::string_view weight) {
  return std::string(lens::prefix_of(weight)).append("_").append(lens::leaf_of(weight)).append("_");
}

}  // namespace subclasses
