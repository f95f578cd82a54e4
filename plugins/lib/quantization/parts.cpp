#include "parts.hpp"

namespace lens::quantization {

std::optional<Tensor> sibling(const Survey& checkpoint, std::string_view prefix, std::string_view leaf) {
  const std::optional<Tensor> found = checkpoint.find(std::string(prefix).append(leaf));
  return found && checkpoint.is_free(*found) ? found : std::nullopt;
}

void add_companions(const Survey& checkpoint, std::string_view prefix, WeightSpec& weight) {
  const auto add = [&](std::string_view leaf, const char* tags) {
    const std::optional<Tensor> part = sibling(checkpoint, prefix, leaf);
    const auto is_it = [&](const WeightPart& taken) { return taken.tensor == part->index(); };
    if (part && std::none_of(weight.parts.begin(), weight.parts.end(), is_it)) {
      weight.parts.push_back({part->index(), tags});
    }
    return part.has_value();
  };
  for (const char* leaf :
       {"input_scale", "input_global_scale", "scale_input", "activation_scale", "output_scale", "k_scale", "v_scale"}) {
    add(leaf, tag::activation_scale);
  }
  for (const char* leaf : {"input_zero_point", "output_zero_point", "comfy_quant"}) add(leaf, record_tags);
  if (add("pre_quant_scale", tag::activation_scale)) {
    weight.note += weight.note.empty() ? "" : "; ";
    weight.note += "its input is multiplied by pre_quant_scale (AWQ), so its columns differ from the base's by design";
  }
}

void add_weight_companions(const Survey& checkpoint, WeightSpec& weight) {
  const bool is_fused = leaf_of(weight.name) != "weight";
  add_companions(checkpoint, is_fused ? weight.name + "_" : std::string(prefix_of(weight.name)), weight);
}

}  // namespace lens::quantization
