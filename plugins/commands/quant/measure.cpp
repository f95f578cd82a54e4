#include "steps.hpp"

#include <algorithm>

#include <lens/vocabulary/metadata.hpp>
#include <lens/vocabulary/tags.hpp>

namespace lens::quant {
namespace {

using alignment::whole;
using pair_stats::result_of;

// A cast may truncate, or pass through BF16, so it is allowed a whole step of the coarsest likely dtype.
pair_stats::Request request_for(const Entry& entry) {
  const std::uint64_t peak_group = entry.other->group_size;
  if (entry.status == Status::kept) return {.atol = 0, .rtol = 0, .peak_group = peak_group};
  // Every decoded value differs, and only a lone infinity is of interest as a mismatch.
  if (entry.status == Status::quantized) return {.atol = 1e30, .rtol = 0, .peak_group = peak_group};
  const bool is_one_byte = is_dtype(entry.other->dtype) && traits(entry.other->dtype).bytes == 1;
  return is_one_byte ? pair_stats::Request{.atol = 0x1p-9, .rtol = 0x1p-2}
                     : pair_stats::Request{.atol = 0x1p-24, .rtol = 0x1p-7};
}

// It is the base that is transposed, since decoders are fast only in their own order.
Pair pair_of(const Inputs& inputs, const Entry& entry, Fit fit) {
  const Operand& base = entry.base.value();
  const Operand& other = entry.other.value();
  Pair pair{entry.name(), base.index, other.index, pair_stats::encode(request_for(entry))};
  if (fit == Fit::transposed) pair.base = inputs.base.add(transposed(base));
  if (fit == Fit::reshaped) pair.other = inputs.other.add({other.index, base.shape});
  if (fit == Fit::padded)
    pair.other = inputs.other.add({other.index, base.shape, whole(other.index, other.shape).stride_elements});
  return pair;
}

bool is_comparable(const Entry& entry) {
  return entry.is_paired() && entry.fit != Fit::none && !entry.base->is_lost && !entry.other->is_lost &&
         !entry.has_unknown_scheme();
}

// Where a quantizer transposes some weights, the shape of a square one cannot tell, so both ways are tried.
void orient_squares(const Inputs& inputs, std::vector<Entry>& entries) {
  const auto is_quantized = [](const Entry& entry) {
    return entry.status == Status::quantized && is_comparable(entry);
  };
  if (std::ranges::none_of(entries, [&](const Entry& e) { return is_quantized(e) && e.fit == Fit::transposed; }))
    return;
  std::vector<Entry*> squares;
  std::vector<Pair> pairs;
  for (Entry& entry : entries) {
    if (!is_quantized(entry) || entry.fit != Fit::same) continue;
    const Shape& shape = entry.base->shape;
    if (shape.size() < 2 || shape[shape.size() - 2] != shape.back()) continue;
    squares.push_back(&entry);
    for (const Fit fit : {Fit::same, Fit::transposed}) pairs.push_back(pair_of(inputs, entry, fit));
  }
  if (pairs.empty()) return;
  const Comparison trial = inputs.compare(pairs);
  for (std::size_t i = 0; i < squares.size(); ++i) {
    if (trial.metric(2 * i + 1, "cosine") > trial.metric(2 * i, "cosine")) squares[i]->fit = Fit::transposed;
  }
}

bool declares_tied_head(const Input& input) {
  return std::ranges::any_of(input.facts(), [](const auto& item) {
    return item.first.ends_with(metadata_key::tie_word_embeddings) && item.second == "true";
  });
}

bool have_same_content(const Inputs& inputs, const Operand& a, const Operand& b) {
  const std::string request = pair_stats::encode(pair_stats::Request{.wants_hash = true});
  const Comparison hashes = inputs.compare({{a.name, a.index, unknown, request}, {b.name, b.index, unknown, request}});
  const auto first = result_of(hashes, 0);
  const auto second = result_of(hashes, 1);
  return first && second && first->base.hash == second->base.hash;
}

// Safetensors cannot tie tensors, so a base may hold the head as a copy of the embedding.
void find_tied_heads(const Inputs& inputs, Outcome& outcome) {
  constexpr int max_trials = 8;
  int trials = 0;
  for (Entry& head : outcome.entries) {
    if (head.status != Status::removed || (head.component != component::head && head.bucket != bucket::embedding))
      continue;
    for (const Entry& table : outcome.entries) {
      if (table.bucket != bucket::embedding || !table.is_paired() || table.base->shape != head.base->shape) continue;
      if (trials++ == max_trials) return;
      if (outcome.is_headers_only ? declares_tied_head(inputs.other) || declares_tied_head(inputs.base)
                                  : have_same_content(inputs, *head.base, *table.base)) {
        head.tied_to = table.name();
        break;
      }
    }
  }
}

// A tensor without a counterpart is read alone, so that NaN or a scheme without a decoder does not pass.
std::optional<Pair> reading_of(const Inputs& inputs, const Entry& entry) {
  if (is_comparable(entry)) return pair_of(inputs, entry, entry.fit);
  if (!entry.other || entry.other->is_lost) return std::nullopt;
  if (entry.status != Status::added && !entry.other->is_undecodable) return std::nullopt;
  return Pair{entry.name(), unknown, entry.other->index};
}

}  // namespace

Measurement measure(const Inputs& inputs, Outcome& outcome) {
  if (!outcome.is_headers_only) orient_squares(inputs, outcome.entries);
  find_tied_heads(inputs, outcome);
  std::vector<Entry*> read;
  std::vector<Pair> pairs;
  for (Entry& entry : outcome.entries) {
    if (std::optional<Pair> pair = reading_of(inputs, entry)) {
      read.push_back(&entry);
      pairs.push_back(std::move(*pair));
    }
  }
  const Comparison comparison = inputs.compare(pairs, LENS_COMPARE_FOR_RULES);
  for (std::size_t i = 0; i < read.size(); ++i) read[i]->result = result_of(comparison, i);
  return {comparison, std::move(read)};
}

}  // namespace lens::quant
