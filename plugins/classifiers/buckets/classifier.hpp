// Says what each tensor is for, from its name, shape, dtype and siblings. See docs/buckets.md.
#pragma once

#include <array>
#include <lens/sdk/classifier.hpp>
#include <lens/vocabulary/tags.hpp>

namespace lens::buckets {

struct Classifier {
  // Only a config gives `missing-values`, but the bundled rules know it.
  static constexpr std::array tags{
      tag::mask,        tag::sentinel, tag::logged,           tag::missing_values, tag::unknown_kind,
      tag::zero_start,  tag::lora_up,  tag::branch_input,     tag::batch_norm,     tag::unused_copy,
      tag::score_table, tag::variance, tag::encoded_variance, tag::centered_scale, tag::codes,
      tag::packed};

  static std::vector<std::optional<Class>> classify(std::span<const Tensor> tensors);
};

}  // namespace lens::buckets
