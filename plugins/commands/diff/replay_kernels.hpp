// The inner loops of replaying a merge, in vector code.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lens::diff {

// A piece of the product of two row-major matrices.
struct Product {
  const float* left;   // at the piece's first row
  const float* right;  // at its first column
  std::size_t rank;
  std::size_t right_stride;
  std::size_t rows;
  std::size_t columns;
};

// `out` gets its rows one after another.
void multiply(const Product& product, float* out);

// What rounding may have done to an element, as factors of the sizes that the comments name.
struct Allowance {
  float step;               // the result's power of two
  float coarse_step;        // in place of `step`, for a result that has none of `fine_bits`
  std::uint32_t fine_bits;  // of an F32, which the base's dtype lacks
  float earlier_step;       // the power of two of the base's value or the result, whichever is larger
  float of_update;          // the update
  float of_factors;         // the two bounds of its row and column
  float of_result;          // the result
  float absolute;
};

// A part of one row. The expected value is (base + update) * row_gain * column_gain.
struct RowPiece {
  const float* base;
  const float* merged;
  const float* update;
  const float* column_gains;  // null for ones
  const float* column_bounds;
  float row_gain;
  float row_bound;
  std::size_t count;
};

// The sums leave out elements that are not finite.
struct PieceSums {
  float count;
  float expected_squares;
  float merged_squares;
  float product;
  float difference_squares;
  float change_squares;  // of expected - base
  float kept_change;     // (expected - base) * (merged - base)
  float largest_difference;
  float mismatch_count;
  float largest_miss;
};

// `misses` gets the size of each difference that rounding does not explain, and 0 for the others.
PieceSums check_piece(const RowPiece& piece, const Allowance& allowance, float* expected, float* misses);

}  // namespace lens::diff
