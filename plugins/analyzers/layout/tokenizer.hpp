// Finds token ids for which the embedding has no row.
#pragma once

#include <fmt/core.h>

#include <lens/sdk/analyzer.hpp>
#include <lens/text.hpp>
#include <lens/vocabulary/tags.hpp>

#include "model.hpp"
#include "report.hpp"

namespace lens::layout {
namespace tokenizer {

// Of an encoder's and a decoder's, the tokenizer may feed either. Null if the shape of one is not known.
inline const Member* longest_embedding(const Model& model) {
  const Member* longest = nullptr;
  for (const Stack& stack : model.stacks) {
    for (const Use& use : stack.uses) {
      if (!use.plays("embedding")) continue;
      if (!has_width(*use.tensor) || use.tensor->rank() != 2) return nullptr;
      if (longest == nullptr || use.tensor->shape()[0] > longest->shape()[0]) longest = use.tensor;
    }
  }
  return longest;
}

// Whether a table under a name that no role lists could be the one that the tokenizer feeds.
inline bool has_other_table(const Model& model, std::uint64_t size) {
  return std::ranges::any_of(model.unlisted_outside, [&](const Member* tensor) {
    return tensor->bucket() == bucket::embedding && tensor->rank() == 2 && tensor->shape()[0] >= size &&
           !mentions(tensor->name(), {"pos"});
  });
}

// The ids that are replaced before the embedding sees them.
inline std::set<std::uint64_t> placeholders_of(const Table& table, const Model& model, const Json& summary) {
  std::set<std::uint64_t> ids;
  for (const Json& id : summary["placeholders"].members()) ids.insert(id.integer().value_or(0));
  for (const Formula& key : table.tokenizer.placeholders) {
    for (const Length& id : model.root.lengths(key)) ids.insert(id.value);
  }
  return ids;
}

}  // namespace tokenizer

inline void check_tokenizer(const Table& table, const Model& model, const Document& document, const Evidence& evidence,
                            Checkpoint& checkpoint) {
  const Json summary = Json::parse(document.json);
  const auto size = static_cast<std::uint64_t>(std::max<std::int64_t>(summary["size"].integer().value_or(0), 0));
  const Member* embedding = tokenizer::longest_embedding(model);
  if (embedding == nullptr || !model.root.meets({{}, table.tokenizer.skip}))
    return checkpoint.add_coverage(document, false, "its ids, as no embedding is known to take them all");
  // Where the config is wrong about the embedding too, that is the finding.
  if (!embedding->is_selected() || evidence.misshapen.contains(embedding->name())) return;
  const std::uint64_t rows = embedding->shape()[0];
  if (size > rows && tokenizer::has_other_table(model, size))
    return checkpoint.add_coverage(document, false, "its ids, as several embeddings could take them");
  checkpoint.add_coverage(document, true, fmt::format("its ids, against {}", embedding->name()));
  if (size <= rows) return;
  const std::set<std::uint64_t> ids = tokenizer::placeholders_of(table, model, summary);
  if (static_cast<std::uint64_t>(std::distance(ids.lower_bound(rows), ids.lower_bound(size))) == size - rows) return;
  const std::string_view last = summary["last_token"].text();
  checkpoint.add(
      {.rule = rule_id::tokenizer_mismatch,
       .message = fmt::format("The tokenizer needs {} rows{}, but {} has {}.", size,
                              last.empty() ? "" : ", the last for " + json_walk::quoted(last), embedding->name(), rows),
       .tensors = {std::string(embedding->name())},
       .file = std::string(document.file),
       .key = "size"});
}

}  // namespace lens::layout
