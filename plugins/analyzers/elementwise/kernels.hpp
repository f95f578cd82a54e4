// The vector loops, compiled for every instruction set and chosen at run time. No pointer needs vector alignment.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lens::elementwise {

// Values in one of the types that the loops load directly. F64 goes only with F64.
struct Operand {
  enum class Type { bf16, f32, f64 };

  const void* data;
  Type type;
};

struct Tolerance {
  double atol;
  double rtol;
};

// If a sum of squares is not finite, nothing else is valid.
struct ChunkSums {
  double base_squares = 0;
  double other_squares = 0;
  double product = 0;
  double difference = 0;
  double difference_squares = 0;
  double max_abs_diff = 0;
  double max_mismatch = 0;
  std::uint64_t mismatch_count = 0;
  std::uint64_t changed_count = 0;
};

// Each of these takes the elements from `begin` up to `end`.
ChunkSums compare_chunk(Operand base, Operand other, std::size_t begin, std::size_t end, Tolerance tolerance);
double sum_squares(Operand values, std::size_t begin, std::size_t end);

// The sum of squares of `count` values, if each were as large as the largest in its run of `group`.
double sum_peak_squares(Operand values, std::size_t count, std::size_t group);

// The first mismatch by `at_least` or more, or `end`. All values are finite.
std::size_t find_mismatch(Operand base, Operand other, std::size_t begin, std::size_t end, Tolerance tolerance,
                          double at_least);

// Whether `narrow` is `wide` rounded to nearest-even, with fewer than 23 mantissa bits. Neither is F64.
// True is certain; false may also mean that a value is huge or not finite.
bool is_plainly_rounded(Operand wide, Operand narrow, std::size_t count, int mantissa_bits, float smallest_normal);

}  // namespace lens::elementwise
