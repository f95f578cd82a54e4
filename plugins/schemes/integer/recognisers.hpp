// Each recogniser is given the free tensors of one leaf name and dtype, and adds those that are its own.
#pragma once

#include "lib/integer_codes/candidate.hpp"
#include "lib/quantization/declarations.hpp"

namespace lens::integer {

using quantization::Declarations;

inline constexpr const char* awq_note =
    "AWQ moves a factor per channel between neighbouring layers, so it differs from the base by design";

// `qweight`: GPTQ and AWQ.
void recognise_qweights(Survey& checkpoint, Declarations& declarations, std::span<const Tensor> codes);
// `B`: GPTQ in marlin's tiles, which is only named.
void recognise_marlin(Survey& checkpoint, std::span<const Tensor> codes);
// `weight_packed` in words: compressed-tensors.
void recognise_packed(Survey& checkpoint, Declarations& declarations, std::span<const Tensor> codes);
// `weight` in bytes: ComfyUI, ModelOpt, and compressed-tensors when it does not pack.
void recognise_bytes(Survey& checkpoint, Declarations& declarations, std::span<const Tensor> codes);

}  // namespace lens::integer
