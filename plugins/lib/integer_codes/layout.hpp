// Every integer scheme is W[n, k] = (code - zero point) * scale. They differ in where those three are kept.
#pragma once

#include <lens/sdk/scheme.hpp>

namespace lens::integer {

inline constexpr unsigned word_bits = 32;
// Rows are decoded whole. The widest in real models are a tenth of this.
inline constexpr std::uint64_t max_columns = 1 << 20;

// A stream of codes starts at the lowest bit of its first byte.
enum class Packing {
  rows,       // each row is one stream
  gptq,       // the same, in words of 32 bits, of which the matrix is transposed
  awq,        // [K, N/8] words, whose nibbles are the rows 0, 2, 4, 6, 1, 3, 5, 7
  row_pairs,  // [N/2, K] bytes, with the even row in the low nibble
};

enum class ZeroPoints {
  middle,   // none are stored: signed codes stand for themselves, and unsigned ones count from half their range
  none,     // the same, but unsigned codes stand for themselves
  plain,    // laid out as the scales
  columns,  // each group's are one stream, down a column of words
  gptq_v1,  // as gptq_v2, less one
  gptq_v2,  // each group's are one stream, along a row of words
  awq,      // the same, in AWQ's order
};

// One of the weight's parts.
struct Part {
  std::size_t index = 0;
  lens_dtype dtype = 0;
};

// Axes before the last two count as more rows. The codes are part 0.
struct Layout {
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;

  unsigned bits = 8;
  bool is_signed = false;  // two's complement
  Packing packing = Packing::rows;
  unsigned element_bytes = 1;  // of the codes' dtype

  Part scales = {};
  std::uint64_t groups = 1;  // scales per row
  std::uint64_t group_columns = max_columns;
  std::uint64_t rows_per_scale = 1;
  bool are_scales_transposed = false;  // [groups, rows]
  float scale_factor = 1;

  ZeroPoints zero_points = ZeroPoints::middle;
  std::size_t zero_points_part = 0;
  lens_dtype zero_points_dtype = LENS_I8;            // of plain ones: I8, I32, I64 or a float
  std::optional<std::size_t> group_index_part = {};  // I32, each column's group
  std::optional<Part> offsets = {};                  // laid out as the scales, and added after them
  std::uint64_t rotation = 0;                        // the size of a Hadamard transform to undo, a power of 4
};

constexpr std::uint64_t words_for(std::uint64_t count, unsigned bits) {
  return count / word_bits * bits + (count % word_bits * bits + word_bits - 1) / word_bits;
}

struct Rows {
  std::uint64_t first;
  std::size_t count;

  [[nodiscard]] std::uint64_t end() const { return first + count; }
};

}  // namespace lens::integer
