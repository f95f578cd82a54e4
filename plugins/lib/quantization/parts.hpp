// Finding the tensors of one layer, and telling the rules what each of them is.
#pragma once

#include <lens/sdk/scheme.hpp>
#include <lens/text.hpp>
#include <lens/vocabulary/tags.hpp>

#include "lib/dotted/dotted.hpp"

namespace lens::quantization {

// Packed zero points, group indexes, shapes and JSON: not to be judged as numbers.
inline constexpr const char* record_tags = "packed zero-start";

// The tensor of that name, unless a scheme has taken it.
std::optional<Tensor> sibling(const Survey& checkpoint, std::string_view prefix, std::string_view leaf);

// Appends the layer's activation scales and its `comfy_quant`. A `pre_quant_scale` is also mentioned in the note.
void add_companions(const Survey& checkpoint, std::string_view prefix, WeightSpec& weight);

// The same by the weight's own name. Those of fused experts, such as "experts.down_proj", are "down_proj_input_scale".
void add_weight_companions(const Survey& checkpoint, WeightSpec& weight);

constexpr std::uint64_t divide_up(std::uint64_t a, std::uint64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

}  // namespace lens::quantization
