// The loops that touch every value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace lens::integer {

struct Factor {
  float scale;
  float zero_point;
};

// One code in each byte: (byte >> shift & mask) ^ flip. Flipping the sign bit makes a signed code an unsigned one.
struct Codes {
  const std::uint8_t* bytes;
  int shift;
  int mask;
  int flip;
};

// Spreads a stream of codes of 1 to 8 bits to a byte each.
void unpack(const std::uint8_t* stream, unsigned bits, std::span<std::uint8_t> out);

// Each factor serves `group_columns` values in turn.
void dequantize(Codes codes, const Factor* factors, std::size_t group_columns, std::span<float> out);

// Value k takes factors[group_of[k]].
void dequantize_shuffled(Codes codes, const Factor* factors, const std::int32_t* group_of, std::span<float> out);

// Multiplies each run of `size` values by the Kronecker power of the 4 x 4 Hadamard matrix whose -1s are on the
// anti-diagonal, normalised.
void rotate(std::span<float> values, std::size_t size);

}  // namespace lens::integer
