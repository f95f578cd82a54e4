// Finds a head that is declared tied to the embedding, and is stored with other values.
#pragma once

#include <fmt/core.h>

#include <array>
#include <lens/sdk/analyzer.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "model.hpp"

namespace lens::layout {

inline constexpr std::array<std::string_view, 4> tie_metrics{"l2_norm", "mean", "max_abs", "max_abs_index"};

inline void check_tie(const Table& table, const Model& model, const Stack& stack, Checkpoint& checkpoint) {
  const Use* head = stack.find("head");
  const Use* embedding = stack.find("embedding");
  Keys keys;
  if (head == nullptr || embedding == nullptr || head->tensor->is_alias() || embedding->tensor->is_alias() ||
      !stack.settings.meets({{{metadata_key::tie_word_embeddings, {"true"}}}, table.untied}, &keys)) {
    return;
  }
  const Member& a = *head->tensor;
  const Member& b = *embedding->tensor;
  if (!std::ranges::equal(a.shape(), b.shape())) return;
  if (!a.scheme().empty() || !b.scheme().empty() || !checkpoint.metric(a, "l2_norm") ||
      !checkpoint.metric(b, "l2_norm")) {
    return checkpoint.add_coverage(model.document, false, fmt::format("whether {} equals {}", a.name(), b.name()));
  }
  const auto differs = [&](std::string_view metric) {
    return checkpoint.metric(a, metric) != checkpoint.metric(b, metric);
  };
  // Rounding to BF16 moves each value by less than this share.
  constexpr double rounding = 1.0 / 256;
  const double norm = checkpoint.metric(b, "l2_norm").value_or(0);
  if (a.dtype() == b.dtype() ? std::ranges::none_of(tie_metrics, differs)
                             : std::abs(checkpoint.metric(a, "l2_norm").value_or(0) - norm) <= rounding * norm) {
    return;
  }
  checkpoint.add({.rule = rule_id::tie_mismatch,
                  .message = fmt::format("{} has {}, but {} is stored with other values than {}.", model.name(),
                                         spelled(keys), a.name(), b.name()),
                  .tensors = {std::string(a.name()), std::string(b.name())}});
}

}  // namespace lens::layout
