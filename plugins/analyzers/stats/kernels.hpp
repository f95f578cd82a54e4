// The vector loops, compiled for every instruction set and chosen at run time. No pointer needs vector alignment.
#pragma once

#include <array>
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
  return repeats > 6;
}

// Counters are handled in pages of this many.
inline constexpr std::uint32_t page_bins = 128;

using Counters = std::array<std::uint32_t, page_bins>;

// Of 16-bit patterns without their top bit. It leaves out those of the first page, which holds zero.
struct MagnitudeRange {
  std::uint16_t lowest = UINT16_MAX;
  std::uint16_t highest = 0;
};

MagnitudeRange widen_range(MagnitudeRange range, std::span<const std::uint16_t> patterns);

// Writes the first pattern of each page from `first` up to `end` that has a count, and returns the end of those.
std::uint16_t* find_pages(const std::uint32_t* counters, std::uint32_t first, std::uint32_t end, std::uint16_t* pages);

// Sums over a page's bins i, of the counts times 1, i and i^2.
struct PageSums {
  std::uint64_t count;
  std::uint64_t first;
  std::uint64_t second;
};

// Adds a page of counters, which hold no more than a slab, to `counts`, and sets them to zero.
PageSums take_page(std::uint32_t* counters, std::uint32_t* counts);

// Adds two pages, one for each sign.
void add_counts(const Counters* pages, Counters* to);

}  // namespace lens::stats
