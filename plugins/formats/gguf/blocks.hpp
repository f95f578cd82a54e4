// What the block types share. Each unpacks one block into groups of 16 codes, and its comment lists the block's fields,
// with their bytes.
#pragma once

#include <algorithm>
#include <cstring>
#include <lens/sdk/format.hpp>

#include "kernels.hpp"

namespace lens::gguf {

using Byte = std::uint8_t;
using Codes = Byte __attribute__((vector_size(group_values)));
using CodeWords = std::uint64_t __attribute__((vector_size(group_values)));

// Adding it changes no value, not even the sign of a zero.
inline constexpr float no_offset = -0.0F;

template <class Value>
Value load(const Byte* at) {
  Value value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

inline float half_at(const Byte* at) { return f16_to_float(load<std::uint16_t>(at)); }

// A byte of ones for each bit that is set, the lowest first.
inline Codes mask_of(Byte first, Byte second) {
  constexpr std::uint64_t each_byte = 0x0101010101010101;
  constexpr std::uint64_t own_bit = 0x8040201008040201;
  const CodeWords bits{first * each_byte & own_bit, second * each_byte & own_bit};
  return std::bit_cast<Codes>(std::bit_cast<Codes>(bits) != 0);
}

inline void fill(Group& group, Codes codes, float scale, float offset = no_offset) {
  std::memcpy(group.codes.data(), &codes, sizeof codes);
  group.scale = scale;
  group.offset = offset;
}

inline float times(float scale, int factor) { return scale * static_cast<float>(factor); }

// Decodes to F32, with the bits that ggml gives.
template <std::uint32_t Values, std::uint32_t Bytes, void (*Unpack)(const Byte*, Group*)>
Encoding encoding_of(const Levels* levels = nullptr) {
  return {Values, Bytes, [levels](const void* blocks, std::size_t count, std::uint64_t /*first*/, void* out) {
            constexpr std::size_t groups_per_block = Values / group_values;
            std::array<Group, 128> groups;
            for (std::size_t done = 0; done < count;) {
              const std::size_t batch = std::min(count - done, groups.size() / groups_per_block);
              for (std::size_t i = 0; i < batch; ++i) {
                Unpack(static_cast<const Byte*>(blocks) + (done + i) * Bytes, &groups[i * groups_per_block]);
              }
              if (levels != nullptr) look_up(*levels, groups.data(), batch * groups_per_block);
              expand(groups.data(), batch * groups_per_block, static_cast<float*>(out) + done * Values);
              done += batch;
            }
          }};
}

}  // namespace lens::gguf
