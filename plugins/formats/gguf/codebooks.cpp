// A block is 32 runs of 8 values. A run is one row of a codebook, or two short ones, with signs or a shift.
#include "codebooks.hpp"

#include "blocks.hpp"

namespace lens::gguf {
namespace {

struct Codebooks {
  std::int8_t iq1_s[2048 * 8];
  std::int8_t iq2_xxs[256 * 8];
  std::int8_t iq2_xs[512 * 8];
  std::int8_t iq2_s[1024 * 8];
  std::int8_t iq3_xxs[256 * 4];
  std::int8_t iq3_s[512 * 4];
};

constexpr Codebooks codebooks{
#include "codebook_tables.inc"
};
constexpr bool has_codebooks = codebooks.iq3_s[0] != 0;

struct Run {
  std::uint64_t codes;
  unsigned flags;  // a bit for each value that is negated, or in IQ1 whether the shift is
};

std::uint64_t long_row(const std::int8_t* codebook, std::size_t index) {
  return load<std::uint64_t>(reinterpret_cast<const Byte*>(codebook) + 8 * index);
}

std::uint64_t short_rows(const std::int8_t* codebook, std::size_t first, std::size_t second) {
  const auto* bytes = reinterpret_cast<const Byte*>(codebook);
  return load<std::uint32_t>(bytes + 4 * first) | std::uint64_t{load<std::uint32_t>(bytes + 4 * second)} << 32;
}

// Of seven stored signs. The eighth makes their count even.
unsigned even_signs(unsigned bits) { return (bits & 127) | static_cast<unsigned>(__builtin_parity(bits & 127)) << 7; }

unsigned nibble_at(const Byte* nibbles, std::size_t index) { return nibbles[index / 2] >> (index % 2 * 4) & 15; }

float step_of(float unit, unsigned factor) { return unit * static_cast<float>(2 * factor + 1); }

Codes with_signs(Run first, Run second) {
  const Codes negated = mask_of(static_cast<Byte>(first.flags), static_cast<Byte>(second.flags));
  return (std::bit_cast<Codes>(CodeWords{first.codes, second.codes}) ^ negated) - negated;
}

// In eighths, since each entry is shifted by one of those.
Codes with_shifts(Run first, Run second) {
  const CodeWords downwards{0 - std::uint64_t{first.flags}, 0 - std::uint64_t{second.flags}};
  return std::bit_cast<Codes>(CodeWords{first.codes, second.codes}) * 8 + (std::bit_cast<Codes>(downwards) | 1);
}

// `run_at` is given the number of a run, and `factor_at` that of a group.
template <Codes (*Join)(Run, Run), class RunAt, class FactorAt>
void fill_block(Group* out, float unit, RunAt run_at, FactorAt factor_at) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < 16; ++i)
    fill(out[i], Join(run_at(2 * i), run_at(2 * i + 1)), step_of(unit, factor_at(i)));
}

// scale 2, then eight times: indexes 4, and a word of 4 x 7 signs and a factor
void unpack_iq2_xxs(const Byte* block, Group* out) {
  const auto word = [&](std::size_t i) { return load<std::uint32_t>(block + 6 + 8 * i); };
  const auto run = [&](std::size_t k) {
    return Run{long_row(codebooks.iq2_xxs, block[2 + k / 4 * 8 + k % 4]), even_signs(word(k / 4) >> (k % 4 * 7))};
  };
  fill_block<with_signs>(out, half_at(block) / 8, run, [&](std::size_t i) { return word(i / 2) >> 28; });
}

// scale 2, 32 x (an index of 9 bits and 7 signs) 64, factors 8
void unpack_iq2_xs(const Byte* block, Group* out) {
  const auto run = [&](std::size_t k) {
    const unsigned word = load<std::uint16_t>(block + 2 + 2 * k);
    return Run{long_row(codebooks.iq2_xs, word & 511), even_signs(word >> 9)};
  };
  fill_block<with_signs>(out, half_at(block) / 8, run, [&](std::size_t i) { return nibble_at(block + 66, i); });
}

// scale 2, indexes 32, signs 32, high bits of the indexes 8, factors 8
void unpack_iq2_s(const Byte* block, Group* out) {
  const auto run = [&](std::size_t k) {
    const unsigned high = block[66 + k / 4] >> (k % 4 * 2) & 3;
    return Run{long_row(codebooks.iq2_s, block[2 + k] | high << 8), block[34 + k]};
  };
  fill_block<with_signs>(out, half_at(block) / 8, run, [&](std::size_t i) { return nibble_at(block + 74, i); });
}

// scale 2, indexes 64, eight words of 4 x 7 signs and a factor 32
void unpack_iq3_xxs(const Byte* block, Group* out) {
  const auto word = [&](std::size_t i) { return load<std::uint32_t>(block + 66 + 4 * i); };
  const auto run = [&](std::size_t k) {
    return Run{short_rows(codebooks.iq3_xxs, block[2 + 2 * k], block[3 + 2 * k]),
               even_signs(word(k / 4) >> (k % 4 * 7))};
  };
  fill_block<with_signs>(out, half_at(block) / 4, run, [&](std::size_t i) { return word(i / 2) >> 28; });
}

// scale 2, indexes 64, their high bits 8, signs 32, factors 4
void unpack_iq3_s(const Byte* block, Group* out) {
  const auto index = [&](std::size_t i) { return block[2 + i] | (block[66 + i / 8] >> (i % 8) & 1U) << 8; };
  const auto run = [&](std::size_t k) {
    return Run{short_rows(codebooks.iq3_s, index(2 * k), index(2 * k + 1)), block[74 + k]};
  };
  fill_block<with_signs>(out, half_at(block), run, [&](std::size_t i) { return nibble_at(block + 106, i / 2); });
}

// scale 2, indexes 32, 8 x (4 x 3 high bits of indexes, a factor of 3 bits and the shift's sign) 16
void unpack_iq1_s(const Byte* block, Group* out) {
  const auto word = [&](std::size_t i) -> unsigned { return load<std::uint16_t>(block + 34 + 2 * i); };
  const auto run = [&](std::size_t k) {
    return Run{long_row(codebooks.iq1_s, block[2 + k] | (word(k / 4) >> (k % 4 * 3) & 7) << 8), word(k / 4) >> 15};
  };
  fill_block<with_shifts>(out, half_at(block) / 8, run, [&](std::size_t i) { return word(i / 2) >> 12 & 7; });
}

// indexes 32, 32 x (3 high bits of an index and the shift's sign) 16, 4 x (four factors of 3 bits and a nibble of the
// scale) 8
void unpack_iq1_m(const Byte* block, Group* out) {
  const auto word = [&](std::size_t i) -> unsigned { return load<std::uint16_t>(block + 48 + 2 * i); };
  const auto run = [&](std::size_t k) {
    const unsigned high = nibble_at(block + 32, k);
    return Run{long_row(codebooks.iq1_s, block[k] | (high & 7) << 8), high >> 3};
  };
  unsigned scale = 0;
  for (std::size_t i = 0; i < 4; ++i) scale |= word(i) >> 12 << (4 * i);
  fill_block<with_shifts>(out, f16_to_float(static_cast<std::uint16_t>(scale)) / 8, run,
                          [&](std::size_t i) { return word(i / 4) >> (i % 4 * 3) & 7; });
}

template <std::uint32_t Bytes, void (*Unpack)(const Byte*, Group*)>
Encoding codebook_blocks() {
  return has_codebooks ? encoding_of<256, Bytes, Unpack>() : Encoding{256, Bytes, nullptr};
}

}  // namespace

Encoding iq1_s_blocks() { return codebook_blocks<50, unpack_iq1_s>(); }
Encoding iq1_m_blocks() { return codebook_blocks<56, unpack_iq1_m>(); }
Encoding iq2_xxs_blocks() { return codebook_blocks<66, unpack_iq2_xxs>(); }
Encoding iq2_xs_blocks() { return codebook_blocks<74, unpack_iq2_xs>(); }
Encoding iq2_s_blocks() { return codebook_blocks<82, unpack_iq2_s>(); }
Encoding iq3_xxs_blocks() { return codebook_blocks<98, unpack_iq3_xxs>(); }
Encoding iq3_s_blocks() { return codebook_blocks<110, unpack_iq3_s>(); }

}  // namespace lens::gguf
