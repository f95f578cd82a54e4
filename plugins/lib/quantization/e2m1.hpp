#pragma once

#include <cstddef>
#include <cstdint>

namespace lens::quantization {

// Whole blocks of packed E2M1 codes, each with its scale.
struct E2m1Blocks {
  const std::uint8_t* bytes;
  const float* scales;
  std::size_t count;
  std::size_t length;  // in values, a multiple of 8
  bool is_high_first;
};

// Returns false, having done nothing, on a CPU whose vectors hold fewer than eight floats.
bool try_decode(const E2m1Blocks& blocks, float* out);

}  // namespace lens::quantization
