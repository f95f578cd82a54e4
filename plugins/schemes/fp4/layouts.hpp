// The weights whose values are E2M1. Each function gives nothing if `codes` are not the codes of such a weight.
#pragma once

#include "lib/quantization/declarations.hpp"
#include "lib/quantization/scaled_floats.hpp"

namespace lens::quantization {

std::optional<WeightSpec> nvfp4_weight(const Survey& checkpoint, Declarations& declarations, const Tensor& codes);
std::optional<WeightSpec> mxfp4_weight(const Survey& checkpoint, Declarations& declarations, const Tensor& codes);

// Safetensors' F4, which the format unpacks by itself.
inline bool is_unpacked(const Tensor& codes) { return codes.dtype_name() == "F4"; }

inline Shape unpacked_shape(const Tensor& codes) {
  Shape shape = shape_of(codes);
  if (!is_unpacked(codes)) shape.back() = checked_multiply(shape.back(), 2);
  return shape;
}

// Low nibble first, with a scale for each `group` values of a row.
inline ScaledFloats e2m1_layout(const Tensor& codes, const Shape& shape, std::uint64_t group, lens_dtype scale_dtype) {
  return {.rows = shape.end()[-2],
          .columns = shape.back(),
          .block = {1, group},
          .packing = is_unpacked(codes) ? Packing::none : Packing::e2m1_low_first,
          .code_dtype = codes.dtype(),
          .scale_dtype = scale_dtype};
}

inline std::string without_suffix(std::string_view name, std::string_view suffix) {
  return std::string(name.substr(0, name.size() - (name.ends_with(suffix) ? suffix.size() : 0)));
}

}  // namespace lens::quantization
