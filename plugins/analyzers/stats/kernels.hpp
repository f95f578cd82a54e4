// The vector loops, compiled for every instruction set and chosen at run time. No pointer needs vector alignment.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lens::stats {

struct F32Range {
  float min;
  float max;
  // False if a value is not finite, is subnormal, or would round to infinity. Nothing else is valid then.
  bool is_ordinary;
};

// Writes the pattern of the BF16 nearest to each value. `count` is at least 1.
F32Range round_to_bf16(const float* values, std::size_t count, std::uint16_t* patterns);

struct ShiftedSums {
  double sum;      // of (x - shift)
  double squares;  // of (x - shift)^2
};

ShiftedSums shifted_sums(const float* values, std::size_t count, double shift);

// Sets bit i of the bitmap `words` wherever `counters[i]` is not zero. There are 64 counters to a word.
void mark_occupied(const std::uint32_t* counters, std::size_t word_count, std::uint64_t* words);

}  // namespace lens::stats
