// What the words in tensor names mean.
#pragma once

#include <bitset>
#include <cstdint>
#include <string_view>

namespace lens::buckets {

// A phrase can have several. vocabulary.cpp lists the phrases of each.
// clang-format off
enum class Sense : std::uint8_t {
  // Parameters
  weight, bias, gain, shift, magnitude, layer_scale, gate, token, not_a_kernel, outputs_last, learned,
  // Modules
  norm, activation, projection, embedding, position, attention, mlp, mlp_part, expert, router, conv, head, output,
  wrapper, zero_start, offset_norms, batch_norm, optional_gain, spectral,
  // Adapters
  adapter, lora, lora_up, up, down, alpha,
  // Quantization
  packed, blocks, quant_scale, cache_scale, scale, zero_point, quant_record,
  // Buffers
  buffer, statistic, moment_of_batch, variance, mask, bookkeeping, best, best_list, bound, never_set, transform,
  unlearned,
  // Logs and data
  logbook, measure, series, data_split, summary, summaries, logarithm, limit,
  // Optimizers
  optimizer, maybe_optimizer, slot, maybe_slot, second_moment, step, target,
  // What a number after the word counts
  stack, sublayers, jobs,
  number,
};

// clang-format on

class Senses {
 public:
  template <class... Others>
  [[nodiscard]] bool any(Others... senses) const {
    return (bits_[static_cast<std::size_t>(senses)] || ...);
  }
  void add(Sense sense) { bits_[static_cast<std::size_t>(sense)] = true; }
  void add(Senses others) { bits_ |= others.bits_; }

 private:
  std::bitset<static_cast<std::size_t>(Sense::number) + 1> bits_;
};

inline constexpr std::size_t max_phrase_words = 3;

// `phrase` is lower-case words joined by underscores. After a `=`, it is all the words of a segment.
Senses senses_of(std::string_view phrase);

}  // namespace lens::buckets
