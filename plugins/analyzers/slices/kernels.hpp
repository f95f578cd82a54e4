// The one vector loop that slices need, compiled for every instruction set and chosen at run time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lens::slices {

// Floating-point values of any width up to F32. Without its sign, and with its mantissa moved to where an F32 has it,
// a pattern is an F32 that is the magnitude times a power of two. So one loop serves every type, and converts none.
struct Values {
  const std::byte* data;
  std::size_t bytes_each;  // 1, 2 or 4
  int shift;               // 23 less the bits of the mantissa

  [[nodiscard]] Values from(std::size_t element) const { return {data + element * bytes_each, bytes_each, shift}; }
};

// The sums of the columns. Those of 2-byte values are kept in two arrays, of every other column, as a word holds them.
struct ColumnSums {
  float* first;
  float* second;
};

// Adds each magnitude to the sum of its row and of its column. Equal rows get equal sums, and so do equal columns.
// Returns the largest pattern without its sign, which costs little here and a pass of its own elsewhere.
std::uint32_t add_magnitudes(Values values, std::size_t row_count, std::size_t row_length, float* rows,
                             ColumnSums columns);

}  // namespace lens::slices
