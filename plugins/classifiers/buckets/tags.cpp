#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "extras.hpp"
#include "labels.hpp"

namespace lens::buckets {
namespace {

using enum Sense;

// These tags go by spelling alone. Each glob is for the last two segments of a name.
constexpr std::array branch_inputs{"*q_proj.*", "*k_proj.*", "*v_proj.*",  "*qkv*.*",     "query*.*", "key.*",
                                   "value.*",   "c_attn.*",  "*up_proj.*", "gate_proj.*", "fc1.*",    "c_fc.*"};
constexpr std::array batch_norms{"bn*.weight"};
constexpr std::array score_tables{"*.*transition*", "transitions.weight", "*.trans", "*.*logit*_bias"};
constexpr std::array encoded_variances{"*.codes",   "*.qmap",       "*.*zero_point", "*.log_*",        "*.*_log",
                                       "*.*_error", "*.*_residual", "*.*_comp",      "*.*compensation"};

// The result has one dot, even if the name has none.
std::string last_two_segments(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return '.' + std::string(name);
  return std::string(name.substr(name.substr(0, dot).rfind('.') + 1));
}

bool matches_any(const std::string& text, std::span<const char* const> globs) {
  return std::ranges::any_of(globs, [&](const char* glob) { return fnmatch(glob, text.c_str(), 0) == 0; });
}

bool is_unused_copy(const Subject& subject) {
  return std::ranges::any_of(subject.path, [](const Segment* segment) { return segment->text == "original_module"; });
}

bool is_lora_up(const Subject& subject) {
  return subject.anywhere.any(lora_up) || (subject.owner.any(up) && subject.parent.any(lora));
}

bool starts_at_zero(const Subject& subject, std::string_view bucket) {
  const bool is_named_so = subject.leaf.any(zero_start) || subject.owner.any(zero_start);
  if (bucket == bucket::adapter) return is_named_so || is_lora_up(subject);
  if (bucket == bucket::quant_scale) return subject.leaf.any(zero_point) || subject.tensor.name().ends_with("zeros");
  if (bucket == bucket::embedding) return subject.leaf.any(position, token) || subject.owner.any(position, token);
  if (bucket == bucket::norm_scale) return is_named_so;
  if (bucket == bucket::kernel) return is_named_so || subject.parent.any(zero_start) || is_modulation(subject);
  return bucket == bucket::other &&
         (is_named_so || subject.leaf.any(layer_scale, gate, alpha) || subject.owner.any(layer_scale));
}

bool is_variance(const Subject& subject, std::string_view bucket) {
  if (bucket == bucket::optimizer) return is_second_moment(subject);
  return is_statistic(subject) && subject.leaf.any(variance);
}

bool is_packed(const Subject& subject, std::string_view bucket) {
  if (subject.leaf.any(packed, quant_record) || subject.has_quant_state) return bucket != bucket::optimizer;
  // Scales in bytes are exponents, FP8 bits or codes.
  if (bucket == bucket::quant_scale) return subject.tensor.dtype() == LENS_U8 && !subject.leaf.any(zero_point);
  const bool holds_codes = subject.is_integer() && subject.tensor.dtype() != LENS_I8;
  return bucket == bucket::kernel && holds_codes && subject.module->leaves.any(scale, quant_scale);
}

bool is_scaled(const Subject& subject, std::string_view bucket) {
  const bool is_weight = bucket == bucket::kernel || bucket == bucket::embedding;
  const bool is_fp8 = subject.kind() == Kind::floating && subject.is_one_byte();
  return is_weight && is_fp8 && subject.module->leaves.any(scale, quant_scale);
}

}  // namespace

std::string tags_of(const Subject& subject, std::string_view bucket, Senses everywhere) {
  std::string tags;
  const auto add = [&tags](std::string_view name, bool applies) {
    if (applies) tags.append(tags.empty() ? "" : " ").append(name);
  };
  add(tag::mask, bucket == bucket::buffer && is_mask(subject));
  add(tag::sentinel, is_sentinel(subject) || (bucket == bucket::buffer && (is_limit(subject) || is_logged(subject))));
  add(tag::logged, bucket == bucket::buffer && is_logged(subject));
  add(tag::zero_start, starts_at_zero(subject, bucket));
  add(tag::lora_up, bucket == bucket::adapter && is_lora_up(subject));
  add(tag::variance, is_variance(subject, bucket));
  // A norm with a shift is an ordinary LayerNorm, such as those of a vision tower.
  add(tag::centered_scale,
      bucket == bucket::norm_scale && everywhere.any(offset_norms) && !subject.module->leaves.any(bias, shift));
  add(tag::packed, is_packed(subject, bucket));
  add(tag::codes, is_scaled(subject, bucket));
  add(tag::unknown_kind, is_of_unknown_kind(subject, bucket));
  add(tag::unused_copy, is_unused_copy(subject));
  const std::string ending = last_two_segments(subject.tensor.name());
  add(tag::branch_input, matches_any(ending, branch_inputs));
  add(tag::batch_norm, matches_any(ending, batch_norms));
  add(tag::score_table, matches_any(ending, score_tables));
  add(tag::encoded_variance, is_variance(subject, bucket) && matches_any(ending, encoded_variances));
  return tags;
}

}  // namespace lens::buckets
