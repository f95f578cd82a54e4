#include "layers.hpp"

#include <map>

#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

using Names = std::initializer_list<std::string_view>;

// What GPTQ and AWQ, compressed-tensors, ExLlama and HQQ call their codes.
constexpr std::array<std::string_view, 6> code_leaves{"qweight", "weight_packed", "q_weight",
                                                      "trellis", "W_q",           "Qidxs"};

bool may_hold_codes(const Tensor& tensor) {
  if (tensor.rank() < 2 || !is_dtype(tensor.dtype()) || tensor.dtype() == LENS_BOOL) return false;
  const DtypeTraits& type = traits(tensor.dtype());
  return type.kind == Kind::floating ? type.bytes == 1 || tensor.dtype_name() == "F4" : type.kind != Kind::complex;
}

std::optional<Tensor> first_of(const Survey& checkpoint, std::string_view stem, Names endings) {
  for (const std::string_view ending : endings) {
    if (const auto found = checkpoint.find(std::string(stem).append(ending))) return found;
  }
  return std::nullopt;
}

Layer layer_of(const Survey& checkpoint, const Tensor& codes) {
  const std::string_view prefix = prefix_of(codes.name());
  const std::string_view leaf = leaf_of(codes.name());
  Layer layer{codes, std::string(codes.name()), std::ranges::find(code_leaves, leaf) != code_leaves.end()};
  if (layer.is_named_as_codes) layer.name = std::string(prefix) + "weight";
  layer.scale = first_of(checkpoint, layer.name, {"_scale", "_scale_inv", "_weight_scale", ".absmax"});
  layer.global_scale = first_of(checkpoint, layer.name, {"_scale_2", "_global_scale", "_weight_scale_2"});
  if (layer.scale) return layer;
  if (leaf_of(layer.name) == "weight") {
    layer.scale = first_of(checkpoint, prefix, {"scales", "scale_weight", "qscale_weight", "SCB", "scale"});
    // Beside a plain cast, a vector called "scale" is a parameter of the layer.
    if (layer.scale && leaf_of(layer.scale->name()) == "scale" && layer.scale->rank() < 2) layer.scale.reset();
  } else if (leaf.ends_with("blocks")) {
    layer.scale = first_of(checkpoint, codes.name().substr(0, codes.name().rfind("blocks")), {"scales"});
  } else if (leaf == "_data") {  // Quanto
    layer.scale = first_of(checkpoint, prefix, {"_scale"});
    if (!prefix.empty()) layer.name = prefix.substr(0, prefix.size() - 1);
  }
  return layer;
}

// The same for a weight in every layer and expert that stores it in the same way. "w1" and "w2" stay apart.
std::string role_of(const Tensor& codes) {
  std::string role = std::string(codes.dtype_name()) + " ";
  for (const char letter : codes.name()) {
    const bool starts_segment = role.back() == '.' || role.back() == '_' || role.back() == ' ';
    if (letter < '0' || letter > '9' || !starts_segment) role += letter;
  }
  return role;
}

// A global scale goes with one kind of block scales only, and a model may mix kinds.
std::string kind_of(const Layer& layer) {
  if (!layer.scale || layer.scale->row_length() == 0) return "";
  return role_of(layer.codes) + " " + std::string(layer.scale->dtype_name()) + " " +
         std::to_string(layer.codes.row_length() / layer.scale->row_length());
}

void mark_missing_scales(std::vector<Layer>& layers) {
  std::map<std::string, bool> has_scale;
  std::map<std::string, bool> has_global_scale;
  for (const Layer& layer : layers) {
    has_scale[role_of(layer.codes)] |= layer.scale.has_value();
    has_global_scale[kind_of(layer)] |= layer.scale && layer.global_scale;
  }
  for (Layer& layer : layers) {
    layer.lacks_scale =
        layer.scale ? !layer.global_scale && has_global_scale[kind_of(layer)] : has_scale[role_of(layer.codes)];
  }
}

}  // namespace

std::vector<Layer> quantized_layers(const Survey& checkpoint) {
  std::vector<Layer> layers;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (may_hold_codes(tensor)) layers.push_back(layer_of(checkpoint, tensor));
  }
  mark_missing_scales(layers);
  return layers;
}

}  // namespace lens::quantization
