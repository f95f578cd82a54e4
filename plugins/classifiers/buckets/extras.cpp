#include "extras.hpp"

namespace lens::buckets {
namespace {

using enum Sense;

// The entries of a list go by the list's name.
Senses own_name(const Subject& subject) { return subject.leaf.any(number) ? subject.list : subject.leaf; }
Senses own_ending(const Subject& subject) {
  return subject.leaf.any(number) ? subject.list_ending : subject.leaf_ending;
}

bool is_named_as_parameter(const Subject& subject) {
  // Keras numbers a layer's variables, and says no more of them.
  return subject.is_adapter || own_name(subject).any(wrapper) || own_ending(subject).any(scale) ||
         own_name(subject).any(weight, bias, gain, shift, magnitude, layer_scale, gate, alpha, token, not_a_kernel,
                               embedding, learned);
}

}  // namespace

bool is_named_as_logged(const Subject& subject) {
  if (subject.tensor.rank() > 2 || subject.module->weight_rank > 0) return false;
  // A log may follow anything, such as `beta` or `temperature`.
  if (subject.is_in_log)
    return !own_name(subject).any(weight, bias, embedding, wrapper) && !own_ending(subject).any(scale);
  if (is_named_as_parameter(subject) || subject.anywhere.any(stack)) return false;
  if (own_name(subject).any(measure) || own_ending(subject).any(logbook)) return true;
  if (own_name(subject).any(data_split) && subject.anywhere.any(measure)) return true;
  // Weaker words do for a vector, as in `val_map`. In `min_val` the word means a value.
  const bool is_compound = subject.path.back()->text.find('_') != std::string_view::npos;
  if (is_compound && own_ending(subject).any(data_split)) return false;
  const bool is_series = subject.tensor.rank() == 1 && subject.tensor.element_count() > 1;
  return is_series && !own_ending(subject).any(summary) && own_name(subject).any(data_split, series);
}

bool is_logged(const Subject& subject) {
  if (is_named_as_logged(subject)) return true;
  return subject.tensor.rank() == 1 && subject.tensor.element_count() == subject.module->logged_length &&
         subject.module->logged_length > 1 && !is_named_as_parameter(subject) && !own_ending(subject).any(summary);
}

bool is_data_statistic(const Subject& subject) {
  if (subject.module->weight_rank > 0 || own_name(subject).any(logarithm) || is_named_as_parameter(subject))
    return false;
  return own_ending(subject).any(summary, summaries) || subject.owner_ending.any(summaries);
}

bool is_limit(const Subject& subject) { return own_ending(subject).any(limit) && !is_named_as_parameter(subject); }

bool is_absent_parameter(const Subject& subject) {
  if (subject.tensor.element_count() > 0) return false;
  // e3nn keeps the mask of its outputs in every layer, whether or not the layer has weights.
  if (subject.module->has_output_mask) return true;
  if (subject.has_filled_sibling) return false;
  if (subject.leaf.any(bias)) return subject.module->has_filled_weight || subject.module->weight_rank >= 2;
  // Sharded training flattens what it leaves behind.
  if (subject.leaf.any(token) && subject.tensor.rank() == 3) return true;
  return subject.tensor.rank() >= 2 && subject.is_beside_matrices &&
         !subject.anywhere.any(attention, mlp, embedding, head, adapter);
}

bool is_of_unknown_kind(const Subject& subject, std::string_view bucket) {
  if (bucket != bucket::kernel && bucket != bucket::other) return false;
  // A CRF may keep its table in an embedding or a linear layer.
  if (subject.path.size() > 1 && subject.path.end()[-2]->text == "transitions") return true;
  if (is_named_as_parameter(subject) || own_name(subject).any(summary)) return false;
  // One number is no layer, whatever the words of `clip_value` or `max_norm` suggest.
  return subject.is_scalar() || !own_name(subject).any(projection, mlp_part, conv, norm, blocks);
}

}  // namespace lens::buckets
