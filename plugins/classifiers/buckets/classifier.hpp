// Says what each tensor is for, from its name, shape, dtype and siblings. See docs/buckets.md.
#pragma once

#include <array>
#include <lens/sdk/classifier.hpp>
#include <lens/vocabulary/tags.hpp>

#include "labels.hpp"
#include "twins.hpp"

namespace lens::buckets {

class Classes {
 public:
  // As `Class`, with texts that live as long as these.
  struct Entry {
    std::string_view bucket;
    std::string_view component;
    std::string_view role;
    std::string_view tags;
    std::uint64_t layer;
  };

  explicit Classes(std::span<const Tensor> tensors);

  [[nodiscard]] std::optional<Entry> at(std::size_t tensor) const;

 private:
  struct Labels {
    std::string_view bucket;
    std::string_view component;
    Role role;
    std::string tags;
  };

  std::vector<Twin> twins_;
  std::vector<std::uint32_t> positions_;  // of each original among the labels
  std::vector<Labels> labels_;
};

struct Classifier {
  // Only a config gives `missing-values`, but the bundled rules know it.
  static constexpr std::array tags{
      tag::mask,        tag::sentinel, tag::logged,           tag::missing_values, tag::unknown_kind,
      tag::zero_start,  tag::lora_up,  tag::branch_input,     tag::batch_norm,     tag::unused_copy,
      tag::score_table, tag::variance, tag::encoded_variance, tag::centered_scale, tag::codes,
      tag::packed};

  static Classes classify(std::span<const Tensor> tensors) { return Classes(tensors); }
};

}  // namespace lens::buckets
