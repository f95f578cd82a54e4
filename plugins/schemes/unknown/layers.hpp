// The layers that look quantized, whichever scheme they have and whether or not a plugin knows it.
#pragma once

#include <lens/sdk/scheme.hpp>

namespace lens::quantization {

struct Layer {
  Tensor codes;
  std::string name;  // of the weight, as the unquantized model has it
  bool is_named_as_codes = false;
  std::optional<Tensor> scale = {};
  std::optional<Tensor> global_scale = {};
  bool lacks_scale = false;  // which the same weight has in other layers or experts
};

// Reads nothing.
std::vector<Layer> quantized_layers(const Survey& checkpoint);

}  // namespace lens::quantization
