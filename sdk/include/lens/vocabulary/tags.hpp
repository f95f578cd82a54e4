// What classifiers and schemes say about a tensor, and what analyzers, commands and rules ask. See docs/buckets.md.
// A plugin may give tags of its own. Start them with a name of yours, as in "my-team.frozen".
#pragma once

#include <string_view>

// What a tensor is for. Each tensor has one.
namespace lens::bucket {
inline constexpr const char* kernel = "kernel";
inline constexpr const char* bias = "bias";
inline constexpr const char* norm_scale = "norm_scale";
inline constexpr const char* norm_shift = "norm_shift";
inline constexpr const char* embedding = "embedding";
inline constexpr const char* adapter = "adapter";
inline constexpr const char* buffer = "buffer";
inline constexpr const char* quant_scale = "quant_scale";
inline constexpr const char* optimizer = "optimizer";
inline constexpr const char* other = "other";

// Whether a bucket holds what a model learns, and not state or scales that go with it.
constexpr bool holds_parameters(std::string_view name) {
  return name != buffer && name != quant_scale && name != optimizer;
}
}  // namespace lens::bucket

// The part of the model that a tensor belongs to. Each tensor has one.
namespace lens::component {
inline constexpr const char* attention = "attention";
inline constexpr const char* mlp = "mlp";
inline constexpr const char* expert = "expert";
inline constexpr const char* router = "router";
inline constexpr const char* conv = "conv";
inline constexpr const char* norm = "norm";
inline constexpr const char* embedding = "embedding";
inline constexpr const char* head = "head";
inline constexpr const char* other = "other";
}  // namespace lens::component

// A tensor has any number of tags.
namespace lens::tag {

// Infinities and large fills are normal.
inline constexpr const char* mask = "mask";
// A best score or a bound, for which infinities and large values are normal.
inline constexpr const char* sentinel = "sentinel";
// A loss or a metric that was logged. No loader uses it.
inline constexpr const char* logged = "logged";
// NaN is normal. Only a config gives it.
inline constexpr const char* missing_values = "missing-values";
// Its name does not say that it is a parameter, so it may be data, a table or a bound.
inline constexpr const char* unknown_kind = "unknown-kind";
// Often all zero in a fresh or healthy model.
inline constexpr const char* zero_start = "zero-start";
// The half of a LoRA pair that starts at zero.
inline constexpr const char* lora_up = "lora-up";
// The first matrix of an attention or MLP block. Only the last one of a residual branch ever starts at zero.
inline constexpr const char* branch_input = "branch-input";
// The scale of a batch norm whose name starts with `bn`, as in a ResNet.
inline constexpr const char* batch_norm = "batch-norm";
// The original of a module that PEFT trains a copy of. It never runs.
inline constexpr const char* unused_copy = "unused-copy";
// Scores of transitions or logits, in which minus infinity forbids a choice.
inline constexpr const char* score_table = "score-table";
// Cannot be negative.
inline constexpr const char* variance = "variance";
// Stands for a variance, but as codes, a logarithm or a rounding error, which can be negative.
inline constexpr const char* encoded_variance = "encoded-variance";
// A norm's scale that is stored as an offset from 1.
inline constexpr const char* centered_scale = "centered-scale";
// Real numbers that mean little without their scale, such as FP8 codes.
inline constexpr const char* codes = "codes";
// The bytes are not numbers of the stated dtype.
inline constexpr const char* packed = "packed";

// A format gives it where an exporter made up the name. Exporters store a shared weight once for each use.
inline constexpr const char* unnamed = "unnamed";

// The host gives it to a quantized weight, which is measured as its decoded values.
inline constexpr const char* decoded = "decoded";

// Schemes give the rest to the parts of a quantized weight.

// Multiplies a whole tensor, so zero erases the weight.
inline constexpr const char* tensor_scale = "tensor-scale";
// Multiplies a row, a group or a block. It is zero where those values are, and in padding.
inline constexpr const char* block_scale = "block-scale";
// Belongs to the layer's input or output, and is not needed to decode the weight.
inline constexpr const char* activation_scale = "activation-scale";
// The quantizer rescaled the weight's columns, as AWQ does, so it differs from its base by design.
inline constexpr const char* rescaled = "rescaled";
// The quantizer rotated the weight, so it differs from its base by design.
inline constexpr const char* rotated = "rotated";

}  // namespace lens::tag
