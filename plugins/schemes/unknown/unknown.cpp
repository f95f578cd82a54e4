// Runs after every other scheme. It names what none of them took, so that its codes are never mistaken for weights.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>

#include "layers.hpp"
#include "lib/quantization/declarations.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

constexpr std::size_t max_name_bytes = 60;

std::string quoted(std::string_view name) { return fmt::format("'{}'", name.size() <= max_name_bytes ? name : "..."); }

// What the checkpoint calls the layer's scheme. Empty if it does not say.
std::string declared_name(Declarations& declarations, const Tensor& codes) {
  const std::string_view comfy = declarations.comfy(prefix_of(codes.name()))["format"].text();
  if (!comfy.empty()) return "ComfyUI's " + quoted(comfy);
  const std::string_view algorithm = declarations.modelopt_algorithm(codes);
  if (!algorithm.empty()) return "ModelOpt's " + quoted(algorithm);
  const Json& config = declarations.config(codes) ? declarations.config(codes) : declarations.quantize_config(codes);
  const std::string_view method = config["quant_method"].text();
  if (method.empty()) return "";
  for (const char* key : {"format", "checkpoint_format", "version"}) {
    if (!config[key].text().empty()) return quoted(method) + " in the format " + quoted(config[key].text());
  }
  return quoted(method);
}

// Why the layer is not decoded. Empty if it is not quantized after all, like a plain cast or a table of integers.
std::string note_on(Declarations& declarations, const Layer& layer) {
  if (layer.lacks_scale) return "its scale is missing";
  const bool shows_quantization = layer.is_named_as_codes || layer.scale || layer.global_scale;
  if (!shows_quantization && leaf_of(layer.name) != "weight") return "";
  const std::string name = declared_name(declarations, layer.codes);
  if (name.empty()) return shows_quantization ? "its names show quantization, but no plugin knows the layout" : "";
  // ComfyUI takes an absent scale to be 1.
  if (!shows_quantization && is_float(layer.codes.dtype()) && declarations.is_comfy(prefix_of(layer.name))) return "";
  return fmt::format("it is declared as {}, and {}", name,
                     shows_quantization ? "no plugin decodes this layout" : "has no scale that a plugin knows");
}

WeightSpec weight_of(const Survey& checkpoint, const Layer& layer, std::string note) {
  const Tensor& codes = layer.codes;
  WeightSpec weight{layer.name, "unknown", {codes.shape().begin(), codes.shape().end()}, {{codes.index(), tag::codes}}};
  weight.note = std::move(note);
  if (!is_float(codes.dtype())) weight.flags = LENS_WEIGHT_PACKED;
  for (const std::optional<Tensor>& scale : {layer.scale, layer.global_scale}) {
    if (!scale || !checkpoint.is_free(*scale)) continue;
    weight.parts.push_back({scale->index(), is_float(scale->dtype()) ? tag::block_scale : record_tags});
  }
  for (const char* leaf :
       {"qzeros", "zero", "biases", "g_idx", "weight_zeros", "weight_zero_point", "weight_g_idx", "weight_shape"}) {
    const auto part = leaf_of(layer.name) == "weight" ? sibling(checkpoint, prefix_of(layer.name), leaf) : std::nullopt;
    if (part) weight.parts.push_back({part->index(), is_float(part->dtype()) ? tag::zero_start : record_tags});
  }
  add_weight_companions(checkpoint, weight);
  return weight;
}

struct Unknown {
  static constexpr const char* id = "unknown";
  static constexpr const char* description = "Names quantized weights that no scheme decodes";
  static constexpr int order = 100;
  static constexpr std::array tags{tag::codes, tag::block_scale, tag::activation_scale, tag::packed, tag::zero_start};

  static void recognise(Survey& checkpoint) {
    const std::vector<Layer> layers = quantized_layers(checkpoint);
    Declarations declarations(checkpoint);
    for (const Layer& layer : layers) {
      if (!checkpoint.is_free(layer.codes)) continue;
      std::string note = note_on(declarations, layer);
      if (!note.empty()) checkpoint.add(weight_of(checkpoint, layer, std::move(note)));
    }
  }
};

}  // namespace
}  // namespace lens::quantization

LENS_PLUGIN("unknown-scheme", "Names quantization that no other plugin decodes",
            lens::scheme<lens::quantization::Unknown>())
