#include "types.hpp"

#include <fmt/core.h>

#include "blocks.hpp"
#include "codebooks.hpp"

namespace lens::gguf {
namespace {

constexpr Levels non_linear_levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr Levels doubled_e2m1_levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// `Width` bits from each of 16 bytes.
template <unsigned Width>
Codes field(const Byte* at, std::size_t first_bit) {
  return std::bit_cast<Codes>(load<CodeWords>(at) >> first_bit) & Byte{(1U << Width) - 1};
}

// 16 where a bit of these two bytes is set, and otherwise 0.
Codes fifth_bits(const Byte* at) { return mask_of(at[0], at[1]) & 16; }

// scale 2, nibbles 16. The low nibbles are the first 16 values.
void unpack_q4_0(const Byte* block, Group* out) {
  const float scale = half_at(block);
  fill(out[0], field<4>(block + 2, 0) - 8, scale);
  fill(out[1], field<4>(block + 2, 4) - 8, scale);
}

// scale 2, offset 2, nibbles 16
void unpack_q4_1(const Byte* block, Group* out) {
  const float scale = half_at(block);
  const float offset = half_at(block + 2);
  fill(out[0], field<4>(block + 4, 0), scale, offset);
  fill(out[1], field<4>(block + 4, 4), scale, offset);
}

// scale 2, fifth bits 4, nibbles 16
void unpack_q5_0(const Byte* block, Group* out) {
  const float scale = half_at(block);
  fill(out[0], (field<4>(block + 6, 0) | fifth_bits(block + 2)) - 16, scale);
  fill(out[1], (field<4>(block + 6, 4) | fifth_bits(block + 4)) - 16, scale);
}

// scale 2, offset 2, fifth bits 4, nibbles 16
void unpack_q5_1(const Byte* block, Group* out) {
  const float scale = half_at(block);
  const float offset = half_at(block + 2);
  fill(out[0], field<4>(block + 8, 0) | fifth_bits(block + 4), scale, offset);
  fill(out[1], field<4>(block + 8, 4) | fifth_bits(block + 6), scale, offset);
}

// scale 2, in Q8_1 the sum of the values 2, codes 32
Encoding byte_blocks(std::uint32_t bytes) {
  return {32, bytes, [bytes](const void* blocks, std::size_t count, std::uint64_t /*first*/, void* out) {
            expand_bytes(static_cast<const Byte*>(blocks), bytes, count, static_cast<float*>(out));
          }};
}

// scale 2, bits 16, which are set where a value is positive
void unpack_q1_0(const Byte* block, Group* out) {
  const float scale = half_at(block);
  for (std::size_t i = 0; i < 8; ++i) fill(out[i], (mask_of(block[2 + 2 * i], block[3 + 2 * i]) & 2) - 1, scale);
}

// scale 2, bit pairs in the order of the values 16
void unpack_q2_0(const Byte* block, Group* out) {
  using Quads = std::uint32_t __attribute__((vector_size(group_values)));
  const float scale = half_at(block);
  for (std::size_t i = 0; i < 4; ++i) {
    const Byte* at = block + 2 + 4 * i;
    const Quads bytes{at[0], at[1], at[2], at[3]};
    fill(out[i], (std::bit_cast<Codes>(bytes | bytes << 6 | bytes << 12 | bytes << 18) & 3) - 1, scale);
  }
}

// The K types interleave their codes in runs of 32 bytes, each of which holds a field of 8 / Width runs of values.
template <unsigned Width>
Codes k_field(const Byte* runs, std::size_t group) {
  constexpr std::size_t fields = 8 / Width;
  const std::size_t run = group / 2;
  return field<Width>(runs + run / fields * 32 + group % 2 * group_values, run % fields * Width);
}

// factors of the scale and the minimum 16, codes 64, scale 2, minimum 2
void unpack_q2_k(const Byte* block, Group* out) {
  const float scale = half_at(block + 80);
  const float minimum = half_at(block + 82);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < 16; ++i) {
    fill(out[i], k_field<2>(block + 16, i), times(scale, block[i] & 15), -times(minimum, block[i] >> 4));
  }
}

// third bits 32, low bits 64, low nibbles of the factors 8, their high bits 4, scale 2
void unpack_q3_k(const Byte* block, Group* out) {
  const float scale = half_at(block + 108);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < 16; ++i) {
    const int factor = (block[96 + i % 8] >> (i / 8 * 4) & 15) | (block[104 + i % 4] >> (i / 4 * 2) & 3) << 4;
    fill(out[i], (k_field<2>(block + 32, i) | k_field<1>(block, i) << 2) - 4, times(scale, factor - 32));
  }
}

// scale 2, minimum 2, eight 6-bit factors of each 12, then the codes
template <class CodesOf>
void unpack_with_minimum(const Byte* block, Group* out, CodesOf codes_of) {
  const float scale = half_at(block);
  const float minimum = half_at(block + 2);
  const Byte* packed = block + 4;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < 8; ++i) {
    const int of_scale = i < 4 ? packed[i] & 63 : (packed[i + 4] & 15) | packed[i - 4] >> 6 << 4;
    const int of_minimum = i < 4 ? packed[i + 4] & 63 : packed[i + 4] >> 4 | packed[i] >> 6 << 4;
    fill(out[2 * i], codes_of(2 * i), times(scale, of_scale), -times(minimum, of_minimum));
    fill(out[2 * i + 1], codes_of(2 * i + 1), times(scale, of_scale), -times(minimum, of_minimum));
  }
}

// nibbles 128
void unpack_q4_k(const Byte* block, Group* out) {
  unpack_with_minimum(block, out, [&](std::size_t i) { return k_field<4>(block + 16, i); });
}

// fifth bits 32, nibbles 128
void unpack_q5_k(const Byte* block, Group* out) {
  unpack_with_minimum(block, out,
                      [&](std::size_t i) { return k_field<4>(block + 48, i) | k_field<1>(block + 16, i) << 4; });
}

// nibbles 128 (in runs of 64 bytes), high bits 64, factors 16, scale 2
void unpack_q6_k(const Byte* block, Group* out) {
  const float scale = half_at(block + 208);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < 16; ++i) {
    const Codes low = field<4>(block + i / 8 * 64 + i % 4 * group_values, i / 4 % 2 * 4);
    fill(out[i], (low | k_field<2>(block + 128, i) << 4) - 32, times(scale, load<std::int8_t>(block + 192 + i)));
  }
}

// scale 4, codes 256, sums of the groups 32
void unpack_q8_k(const Byte* block, Group* out) {
  for (std::size_t i = 0; i < 16; ++i) fill(out[i], load<Codes>(block + 4 + i * group_values), load<float>(block));
}

void unpack_nibbles(const Byte* nibbles, float scale, Group* out) {
  fill(out[0], field<4>(nibbles, 0), scale);
  fill(out[1], field<4>(nibbles, 4), scale);
}

// scale 2, nibbles 16
void unpack_iq4_nl(const Byte* block, Group* out) { unpack_nibbles(block + 2, half_at(block), out); }

// scale 2, high bits of the factors 2, their low nibbles 4, nibbles 128
void unpack_iq4_xs(const Byte* block, Group* out) {
  const float scale = half_at(block);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < 8; ++i) {
    const int factor = (block[4 + i / 2] >> (i % 2 * 4) & 15) | (block[2 + i / 4] >> (i % 4 * 2) & 3) << 4;
    unpack_nibbles(block + 8 + i * group_values, times(scale, factor - 32), out + 2 * i);
  }
}

// exponent 1, nibbles 16. The scale is 2^(exponent - 128), since the levels are doubled. ggml has no code for NaN.
void unpack_mxfp4(const Byte* block, Group* out) {
  const std::uint32_t exponent = block[0];
  unpack_nibbles(block + 1, std::bit_cast<float>(exponent < 2 ? 1U << (21 + exponent) : (exponent - 1) << 23), out);
}

// unsigned E4M3 scales 4, nibbles 4 x 8. The scales are halved, since the levels are doubled. ggml reads NaN as 0.
void unpack_nvfp4(const Byte* block, Group* out) {
  static const auto scales = [] {
    std::array<float, 256> all{};
    for (unsigned bits = 0; bits < all.size(); ++bits)
      all[bits] = bits == 0x7F ? 0 : minifloat(bits & 0x7F, 4, 3, 7) / 2;
    return all;
  }();
  for (std::size_t i = 0; i < 4; ++i) {
    const auto nibbles = load<std::uint64_t>(block + 4 + 8 * i);
    fill(out[i], std::bit_cast<Codes>(CodeWords{nibbles, nibbles >> 4}) & 15, scales[block[i]]);
  }
}

// A byte is a fraction in base 3. This is the first digit of each, less one.
Codes leading_trits(Codes fractions) {
  return std::bit_cast<Codes>(fractions < 86) - std::bit_cast<Codes>(fractions > 170);
}

// runs of 32 and 16 bytes with five digits each, 4 bytes with four, scale 2. A run gives one digit of all its bytes at
// a time.
void unpack_tq1_0(const Byte* block, Group* out) {
  const float scale = half_at(block + 52);
  std::array runs{load<Codes>(block), load<Codes>(block + 16), load<Codes>(block + 32)};
  for (std::size_t digit = 0; digit < 5; ++digit) {
    fill(out[2 * digit], leading_trits(runs[0]), scale);
    fill(out[2 * digit + 1], leading_trits(runs[1]), scale);
    fill(out[10 + digit], leading_trits(runs[2]), scale);
    for (Codes& run : runs) run *= 3;
  }
  const std::uint64_t twice = load<std::uint32_t>(block + 48) * std::uint64_t{0x100000001};
  constexpr Codes powers{1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
  fill(out[15], leading_trits(std::bit_cast<Codes>(CodeWords{twice, twice}) * powers), scale);
}

// codes 64, scale 2
void unpack_tq2_0(const Byte* block, Group* out) {
  const float scale = half_at(block + 64);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < 16; ++i) fill(out[i], k_field<2>(block, i) - 1, scale);
}

struct KnownType {
  std::uint32_t id;
  const char* name;
  Encoding blocks = {};  // empty if ggml has dropped the type
};

const std::vector<KnownType> known_types{
    {0, "F32"},
    {1, "F16"},
    {2, "Q4_0", encoding_of<32, 18, unpack_q4_0>()},
    {3, "Q4_1", encoding_of<32, 20, unpack_q4_1>()},
    {6, "Q5_0", encoding_of<32, 22, unpack_q5_0>()},
    {7, "Q5_1", encoding_of<32, 24, unpack_q5_1>()},
    {8, "Q8_0", byte_blocks(34)},
    {9, "Q8_1", byte_blocks(36)},  // as in ggml; the Python package says 40 bytes
    {10, "Q2_K", encoding_of<256, 84, unpack_q2_k>()},
    {11, "Q3_K", encoding_of<256, 110, unpack_q3_k>()},
    {12, "Q4_K", encoding_of<256, 144, unpack_q4_k>()},
    {13, "Q5_K", encoding_of<256, 176, unpack_q5_k>()},
    {14, "Q6_K", encoding_of<256, 210, unpack_q6_k>()},
    {15, "Q8_K", encoding_of<256, 292, unpack_q8_k>()},
    {16, "IQ2_XXS", iq2_xxs_blocks()},
    {17, "IQ2_XS", iq2_xs_blocks()},
    {18, "IQ3_XXS", iq3_xxs_blocks()},
    {19, "IQ1_S", iq1_s_blocks()},
    {20, "IQ4_NL", encoding_of<32, 18, unpack_iq4_nl>(&non_linear_levels)},
    {21, "IQ3_S", iq3_s_blocks()},
    {22, "IQ2_S", iq2_s_blocks()},
    {23, "IQ4_XS", encoding_of<256, 136, unpack_iq4_xs>(&non_linear_levels)},
    {24, "I8"},
    {25, "I16"},
    {26, "I32"},
    {27, "I64"},
    {28, "F64"},
    {29, "IQ1_M", iq1_m_blocks()},
    {30, "BF16"},
    {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"},
    {33, "Q4_0_8_8"},
    {34, "TQ1_0", encoding_of<256, 54, unpack_tq1_0>()},
    {35, "TQ2_0", encoding_of<256, 66, unpack_tq2_0>()},
    {36, "IQ4_NL_4_4"},
    {37, "IQ4_NL_4_8"},
    {38, "IQ4_NL_8_8"},
    {39, "MXFP4", encoding_of<32, 17, unpack_mxfp4>(&doubled_e2m1_levels)},
    {40, "NVFP4", encoding_of<64, 36, unpack_nvfp4>(&doubled_e2m1_levels)},
    {41, "Q1_0", encoding_of<128, 18, unpack_q1_0>()},
    {42, "Q2_0", encoding_of<64, 18, unpack_q2_0>()},
};

}  // namespace

Type type_of(std::uint32_t id) {
  const auto known = std::ranges::find(known_types, id, &KnownType::id);
  if (known == known_types.end()) {
    return {.name = fmt::format("TYPE_{}", id),
            .why_unread = fmt::format("the GGUF type {} is not one that this version of lens knows", id)};
  }
  const std::string name = known->name;
  if (const auto plain = dtype_named(name)) return {name, *plain, 1, static_cast<std::uint32_t>(traits(*plain).bytes)};
  const Encoding& blocks = known->blocks;
  if (blocks.decode) return {name, LENS_F32, blocks.values_per_block, blocks.bytes_per_block, blocks};
  if (blocks.values_per_block == 0)
    return {.name = name, .why_unread = "lens has no decoder for the GGUF type " + name};
  const std::string why = fmt::format(
      "this lens was built without the codebook of the GGUF type {}; build it again where pip can fetch the package "
      "gguf",
      name);
  return {name, LENS_F32, blocks.values_per_block, blocks.bytes_per_block, std::nullopt, why};
}

}  // namespace lens::gguf
