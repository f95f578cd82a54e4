// Integer vector loops over bit patterns, compiled for every instruction set and chosen at run time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lens::bit_patterns {

struct Patterns {
  const void* data;  // aligned to the size of one pattern
  std::size_t count;
  std::size_t bytes_each;  // 1, 2, 4 or 8
};

// The patterns for which low <= (pattern & mask) <= high.
struct PatternRange {
  std::uint64_t mask;
  std::uint64_t low;
  std::uint64_t high;
};

// The largest (pattern & mask) that does not exceed `limit`, or 0.
std::uint64_t largest_up_to(const Patterns& patterns, std::uint64_t mask, std::uint64_t limit);
// The same with no limit, which is faster.
std::uint64_t largest(const Patterns& patterns, std::uint64_t mask);

// The position of the first pattern in the range, or `patterns.count`.
std::size_t find_first(const Patterns& patterns, const PatternRange& range);

}  // namespace lens::bit_patterns
