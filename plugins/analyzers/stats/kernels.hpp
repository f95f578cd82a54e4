// The vector loops, compiled for every instruction set and chosen at run time. No pointer needs vector alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace lens::stats {

struct F32Chunk {
  float min;
  float max;
  double sum;      // of (x - the first value)
  double squares;  // of (x - the first value)^2
  // False if a value is not finite, is subnormal, or would round to infinity. Nothing else is valid then.
  bool is_ordinary;
};

// Patterns to count while the vector units are busy, which makes counting them nearly free.
struct SideJob {
  // The vector units take about as long for the values as the scalar units for one in this many.
  static constexpr std::size_t light_ratio = 4;

  const std::uint16_t* patterns = nullptr;  // as many as there are values
  std::uint32_t* counters = nullptr;        // null for no job
  // Only one pattern for every `light_ratio` values. The number of values must then be a multiple of 256.
  bool is_light = false;
};

// Writes the patterns of the BF16s nearest to the values, in any order. `count` is at least 1.
F32Chunk measure_f32(const float* values, std::size_t count, std::uint16_t* patterns, SideJob job);

// One load serves both patterns.
[[gnu::always_inline]] inline void count_pair(const std::uint16_t* patterns, std::uint32_t* counters) {
  std::uint32_t pair = 0;
  std::memcpy(&pair, patterns, sizeof pair);
  ++counters[pair & 0xFFFF];
  ++counters[pair >> 16];
}

// Whether increments would wait for one another. Judged from the first few.
inline bool has_frequent_patterns(std::span<const std::uint16_t> patterns) {
  constexpr std::size_t sample = 64;
  if (patterns.size() < sample + 2) return true;
  std::uint16_t repeats = 0;
  for (std::size_t i = 0; i < sample; ++i)
    repeats += (patterns[i] == patterns[i + 1]) + (patterns[i] == patterns[i + 2]);
  return repeats > 2;
}

// Sets bit i of the bitmap `words` wherever `counters[i]` is not zero. There are 64 counters to a word.
void mark_occupied(const std::uint32_t* counters, std::size_t word_count, std::uint64_t* words);

}  // namespace lens::stats
