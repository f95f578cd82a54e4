#include "extras.hpp"
#include "labels.hpp"

namespace lens::buckets {
namespace {

using enum Sense;

bool has_matrix(const Subject& subject) { return subject.module->weight_rank >= 2; }

bool is_quant_scale(const Subject& subject) {
  if (subject.leaf.any(quant_scale, zero_point, quant_record)) return true;
  if (subject.leaf.any(cache_scale) && subject.is_scalar()) return true;
  return subject.leaf_ending.any(scale) && subject.module->quantized;
}

// A Fourier transform is often one convolution, or a module with one for each of its real and imaginary parts.
bool is_fixed_transform(const Subject& subject) {
  const bool is_part = subject.owner.any(conv) && subject.parent_ending.any(transform) && !subject.in_sequence;
  return (subject.owner_ending.any(transform) || is_part) && !subject.module->leaves.any(bias);
}

bool is_buffer(const Subject& subject) {
  if (subject.kind() == Kind::boolean || is_mask(subject) || is_statistic(subject) || is_sentinel(subject)) return true;
  if (subject.leaf.any(buffer) || is_absent_parameter(subject)) return true;
  if (subject.leaf_ending.any(unlearned) || is_fixed_transform(subject)) return true;
  if (is_logged(subject) || is_limit(subject) || is_data_statistic(subject)) return true;
  // GGUF ends every name in `weight`, as in `rope_factors_long.weight`.
  const Senses owner = subject.path.size() == 2 ? subject.owner : subject.owner_ending;
  if (owner.any(buffer) && subject.tensor.rank() == 1 && (subject.owner_ending.any(buffer) || !has_matrix(subject))) {
    return true;
  }
  // Beside `weight_u`, a vector `weight_v` is spectral norm's other estimate.
  if (subject.path.back()->text == "weight_v" && subject.tensor.rank() == 1 && has_matrix(subject)) return true;
  if (subject.leaf.any(weight, bias)) return false;
  if (subject.is_integer()) return !subject.module->quantized || subject.tensor.rank() < 2;
  return subject.tensor.rank() <= 1 &&
         (subject.leaf_ending.any(bookkeeping) || (subject.is_scalar() && subject.anywhere.any(bookkeeping)));
}

// Whether the tensor's module is a normalization.
bool in_norm(const Subject& subject) {
  const Module& module = *subject.module;
  if (module.leaves.any(statistic)) return true;
  // Stacked layers and norms over several axes have matrices for scales.
  if (has_matrix(subject))
    return subject.owner_ending.any(norm) && !subject.owner.any(zero_start) && !subject.in_sequence;
  if (subject.owner.any(norm)) return true;
  if (subject.is_scalar() || subject.tensor.element_count() == 0) return false;
  // A block that holds other modules scales its branches with `beta` and `gamma`.
  if (module.leaves.any(gain)) return module.leaves.any(bias, shift) && !module.has_submodules;
  // Sharded training flattens the matrices too, so a vector under a projection's name is no norm.
  const bool named_otherwise =
      (subject.owner_ending.any(activation, projection, embedding) || subject.owner.any(router)) &&
      !subject.in_sequence;
  return module.weight_rank == 1 && !named_otherwise;
}

bool is_embedding(const Subject& subject) {
  if (subject.leaf.any(token)) return true;
  if (subject.leaf.any(embedding)) return !subject.leaf_ending.any(projection, bias, scale);
  if (subject.owner.any(token)) return !subject.owner.any(head) && !subject.module->leaves.any(bias);
  const bool is_table = subject.leaf.any(weight) && subject.tensor.rank() == 2 && !subject.module->leaves.any(bias);
  return is_table && subject.owner.any(embedding) && !subject.owner.any(head) && !subject.owner_ending.any(projection);
}

std::string_view bucket_of_parameter(const Subject& subject) {
  const Senses leaf = subject.leaf;
  if (leaf.any(magnitude) || (leaf.any(alpha) && subject.owner.any(activation))) return bucket::other;
  if (leaf.any(weight) && subject.owner.any(not_a_kernel) && subject.is_vector()) return bucket::other;
  if ((leaf.any(norm) && !subject.is_scalar()) || in_norm(subject)) {
    if (leaf.any(bias, shift)) return bucket::norm_shift;
    if (leaf.any(weight, gain) || subject.leaf_ending.any(norm)) return bucket::norm_scale;
  }
  if (is_embedding(subject)) return bucket::embedding;
  if (leaf.any(bias)) return bucket::bias;
  if (leaf.any(weight)) {
    const bool is_slope = !has_matrix(subject) && (subject.is_scalar() || subject.owner_ending.any(activation));
    return is_slope ? bucket::other : bucket::kernel;
  }
  return subject.is_vector() || leaf.any(layer_scale, gain, shift, not_a_kernel) ? bucket::other : bucket::kernel;
}

}  // namespace

std::string_view bucket_of(const Subject& subject) {
  if (is_optimizer_state(subject)) return bucket::optimizer;
  if (is_quant_scale(subject)) return bucket::quant_scale;
  if (subject.is_adapter || (subject.leaf.any(alpha) && subject.module->adapted)) return bucket::adapter;
  if (is_buffer(subject)) return bucket::buffer;
  return bucket_of_parameter(subject);
}

bool is_mask(const Subject& subject) {
  const auto shape = subject.tensor.shape();
  const bool is_square = shape.size() >= 2 && shape.back() > 1 && shape.back() == shape[shape.size() - 2];
  if (subject.leaf_ending.any(mask)) return !subject.leaf.any(bias) || is_square || subject.is_scalar();
  if (subject.leaf.any(mask)) return !subject.leaf.any(weight, bias, token, embedding, projection);
  // GPT-2 and its descendants call their causal mask `bias`.
  return subject.path.back()->text == "bias" && is_square && !has_matrix(subject) &&
         (shape.size() == 4 || subject.owner.any(attention));
}

bool is_sentinel(const Subject& subject) {
  if (subject.leaf.any(bound, never_set)) return true;
  if (!subject.is_scalar() || subject.leaf.any(weight, bias)) return false;
  // Lightning keys `best_k_models` by file name, dots and all.
  return subject.leaf.any(best) || subject.anywhere.any(best_list);
}

bool is_modulation(const Subject& subject) {
  return subject.parent.any(norm) && subject.owner.any(projection) && subject.module->leaves.any(bias);
}

bool is_statistic(const Subject& subject) {
  return subject.leaf.any(statistic) ||
         (subject.leaf.any(moment_of_batch) && (subject.anywhere.any(statistic) || subject.owner.any(norm)));
}

}  // namespace lens::buckets
