// MXFP4: a power of two for each 32 values.
#include "layouts.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

constexpr std::uint64_t mxfp4_group = 32;

bool is_exponents(const Tensor& scale) { return scale.dtype() == LENS_U8 || scale.dtype() == LENS_F8_E8M0; }

WeightSpec weight_of(std::string name, const Tensor& codes, const std::optional<Tensor>& scale, const Shape& shape,
                     bool is_transposed = false) {
  WeightSpec weight{std::move(name), "mxfp4", shape, {{codes.index()}}};
  weight.flags = LENS_WEIGHT_PACKED | (is_transposed ? LENS_WEIGHT_SCATTERED : 0);
  if (is_transposed) std::swap(weight.shape.back(), weight.shape.end()[-2]);
  if (!scale) {
    weight.note = "its block scales are missing";
    return weight;
  }
  const lens_dtype scale_dtype = is_exponents(*scale) ? lens_dtype{LENS_F8_E8M0} : scale->dtype();
  weight.parts.push_back({scale->index(), tag::block_scale, scale_dtype});
  weight.note = scale_fault(*scale, scale_shape(shape, {1, mxfp4_group}));
  if (weight.note.empty() && !is_float(scale_dtype)) weight.note = "its scales are neither exponents nor floats";
  ScaledFloats layout = e2m1_layout(codes, shape, mxfp4_group, scale_dtype);
  layout.is_transposed = is_transposed;
  if (weight.note.empty()) weight.decode = layout;
  return weight;
}

// gpt-oss, where each group has an axis of its own.
std::optional<WeightSpec> weight_in_blocks(const Survey& checkpoint, const Tensor& codes) {
  Shape shape = unpacked_shape(codes);
  if (shape.size() < 3 || shape.back() != mxfp4_group || codes.dtype() == LENS_I8) return std::nullopt;
  shape.pop_back();
  shape.back() = checked_multiply(shape.back(), mxfp4_group);
  std::string name = without_suffix(codes.name(), "blocks");
  const std::optional<Tensor> scale = sibling(checkpoint, name, "scales");
  // Transformers multiplies by its experts from the right, so the unquantized model has them transposed.
  const bool is_transposed = name.back() == '_' && shape.size() == 3;
  name.pop_back();
  return weight_of(std::move(name), codes, scale, shape, is_transposed);
}

// Bytes beside a scale can be many things, so the names or the config must say more.
std::optional<Tensor> scale_of(const Survey& checkpoint, Declarations& declarations, const Tensor& codes) {
  const std::string name = without_suffix(codes.name(), "_packed");
  if (codes.dtype() != LENS_U8) {
    if (const auto scale = sibling(checkpoint, name, "_scale_inv")) return scale;
    const auto scale = leaf_of(name) == "weight" ? sibling(checkpoint, prefix_of(name), "scale") : std::nullopt;
    if (scale && scale->dtype() == LENS_F8_E8M0) return scale;
  }
  const auto scale = sibling(checkpoint, name, "_scale");
  if (!scale || !is_exponents(*scale) || codes.dtype() == LENS_I8) return std::nullopt;
  const bool is_named_so = name != codes.name() || is_unpacked(codes);
  return is_named_so || declarations.modelopt_algorithm(codes).find("MXFP4") != std::string_view::npos ? scale
                                                                                                       : std::nullopt;
}

}  // namespace

std::optional<WeightSpec> mxfp4_weight(const Survey& checkpoint, Declarations& declarations, const Tensor& codes) {
  if (codes.name().ends_with("_blocks") || codes.name().ends_with(".blocks"))
    return weight_in_blocks(checkpoint, codes);
  const std::optional<Tensor> scale = scale_of(checkpoint, declarations, codes);
  const Shape shape = unpacked_shape(codes);
  // With groups of another size these are the codes of another type, such as MXFP6.
  if (!scale || shape_of(*scale) != scale_shape(shape, {1, mxfp4_group}) || shape.back() % mxfp4_group != 0)
    return std::nullopt;
  if (declarations.is_comfy(prefix_of(codes.name()))) return std::nullopt;
  return weight_of(without_suffix(codes.name(), "_packed"), codes, scale, shape);
}

}  // namespace lens::quantization
