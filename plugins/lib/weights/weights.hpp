// Which tensors hold learned weights, for the analyzers that judge their parts.
#pragma once

#include <lens/sdk/analyzer.hpp>

namespace lens {

// The unit in which storage loses or repeats data.
inline constexpr std::uint64_t storage_page_bytes = 4096;
// A longer vector may hold many layers.
inline constexpr std::uint64_t shortest_flat_parameter = 32768;
// A tensor whose last axis is shorter holds filters, and is no stack of matrices.
inline constexpr std::uint64_t shortest_row_of_a_stack = 32;

// Whether analyzers see its elements as they are stored, and not as something decodes them.
inline bool is_seen_as_stored(const Tensor& tensor) { return tensor.dtype_name() == traits(tensor.dtype()).name; }

inline bool is_weight(const Tensor& tensor) {
  return tensor.bucket() == bucket::kernel || tensor.bucket() == bucket::embedding ||
         tensor.bucket() == bucket::adapter;
}

inline bool is_token_table(const Tensor& tensor) {
  return tensor.rank() == 2 &&
         (tensor.bucket() == bucket::embedding || (is_weight(tensor) && tensor.component() == component::head));
}

// Whether its values have no reason to follow a pattern. Data may have any, and so may what starts at zero: position
// tables are tiled to extend them, and modulations and adapters leave parts unused.
inline bool is_free_weight(const Tensor& tensor) {
  const bool may_be_data = tensor.has_tag(tag::unknown_kind) && tensor.layer() == unknown;
  return is_weight(tensor) && !may_be_data && !tensor.has_tag(tag::mask) &&
         (!tensor.has_tag(tag::zero_start) || tensor.has_tag(tag::lora_up));
}

// Whether its elements are the values that the model computes with.
inline bool holds_values(const Tensor& tensor) {
  return tensor.is_floating() && !tensor.has_tag(tag::packed) && !tensor.has_tag(tag::codes);
}

// By the metrics of `slices`. False if it was not measured.
inline bool has_no_zero_lines(const Checkpoint& checkpoint, const Tensor& weight) {
  const auto count_of = [&](const char* metric) { return checkpoint.metric(weight, metric); };
  return count_of("slice_zero_rows") == 0.0 && count_of("slice_zero_columns") == 0.0 &&
         count_of("slice_zero_experts").value_or(0) == 0;
}

}  // namespace lens
