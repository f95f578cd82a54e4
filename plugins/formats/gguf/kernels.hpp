// The second half of decoding, which all block types share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace lens::gguf {

// No type has fewer values under one scale.
inline constexpr std::size_t group_values = 16;

// A value is scale * code + offset, rounded after each step.
struct Group {
  std::array<std::int8_t, group_values> codes;
  float scale;
  float offset;
};

using Levels = std::array<std::int8_t, 16>;

// Replaces each code, which is from 0 to 15, with its level.
void look_up(const Levels& levels, Group* groups, std::size_t count);

void expand(const Group* groups, std::size_t count, float* out);

// The codes of Q8_0 and Q8_1 need no unpacking. A block begins with its scale, as an F16, and ends with 32 codes.
void expand_bytes(const std::uint8_t* blocks, std::size_t block_bytes, std::size_t count, float* out);

}  // namespace lens::gguf
