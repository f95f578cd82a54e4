#include "scan/crc.hpp"

#include <isa-l/crc.h>

#include <lens/plugin.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <array>
#include <bit>
#include <cstring>

namespace lens::core {
namespace {

// Polynomials over GF(2), reflected: the top bit is x^0.
constexpr std::uint32_t x_to_the_8 = 0x00800000;

constexpr std::uint32_t multiply(std::uint32_t a, std::uint32_t b, std::uint32_t modulus) {
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= b & (0U - (a >> 31));
    b = (b >> 1) ^ (modulus & (0U - (b & 1)));
  }
  return product;
}

constexpr std::uint32_t crc32_modulus = 0xEDB88320;
constexpr std::uint32_t crc32c_modulus = 0x82F63B78;

constexpr std::array<std::uint32_t, 64> squares_of_x_to_the_8(std::uint32_t modulus) {
  std::array<std::uint32_t, 64> powers{x_to_the_8};
  for (std::size_t i = 1; i < powers.size(); ++i) powers[i] = multiply(powers[i - 1], powers[i - 1], modulus);
  return powers;
}

#ifdef __x86_64__
constexpr std::size_t fold_bytes = 128;

// ISA-L multiplies in wide vectors only with AVX-512. Other CPUs that can do so are twice as fast this way.
bool folds_faster() {
  static const bool does = __builtin_cpu_supports("vpclmulqdq") && !__builtin_cpu_supports("avx512f");
  return does;
}

// Folds the data down to its last `fold_bytes`, which then have the same CRC-32 (Gopal et al., 2009, "Fast CRC
// computation for generic polynomials using PCLMULQDQ"). `length` is a multiple of them.
[[gnu::target("avx2,vpclmulqdq")]] std::uint32_t folded_crc32(std::uint32_t crc, const unsigned char* bytes,
                                                              std::size_t length) {
  const auto x_to_the_bits_of = [](std::size_t count) {
    return std::int64_t{crc_join(LENS_CHECKSUM_CRC32, 0x80000000, 0, count)} << 1;
  };
  static const std::array powers{x_to_the_bits_of(fold_bytes + 4), x_to_the_bits_of(fold_bytes - 4)};
  const __m256i factors = _mm256_setr_epi64x(powers[0], powers[1], powers[0], powers[1]);
  constexpr std::size_t width = fold_bytes / sizeof(__m256i);
  __m256i sums[width];
  std::memcpy(sums, bytes, fold_bytes);
  sums[0] ^= _mm256_setr_epi64x(~crc, 0, 0, 0);
  for (std::size_t at = fold_bytes; at < length; at += fold_bytes) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < width; ++i) {
      __m256i next;
      std::memcpy(&next, bytes + at + i * sizeof next, sizeof next);
      sums[i] =
          _mm256_clmulepi64_epi128(sums[i], factors, 0x00) ^ _mm256_clmulepi64_epi128(sums[i], factors, 0x11) ^ next;
    }
  }
  std::array<unsigned char, fold_bytes> rest{};
  std::memcpy(rest.data(), sums, rest.size());
  _mm256_zeroupper();
  return crc32_gzip_refl(~0U, rest.data(), rest.size());
}
#endif

}  // namespace

std::uint32_t crc_extend(std::uint32_t kind, std::uint32_t crc, const std::byte* data, std::size_t length) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(data);
#ifdef __x86_64__
  if (const std::size_t whole = length / fold_bytes * fold_bytes;
      kind == LENS_CHECKSUM_CRC32 && whole > fold_bytes && folds_faster()) {
    return crc32_gzip_refl(folded_crc32(crc, bytes, whole), bytes + whole, length - whole);
  }
#endif
  if (kind == LENS_CHECKSUM_CRC32) return crc32_gzip_refl(crc, bytes, length);
  return ~crc32_iscsi(const_cast<unsigned char*>(bytes), static_cast<int>(length), ~crc);
}

// Appending n bytes multiplies the first CRC by x^(8n).
std::uint32_t crc_join(std::uint32_t kind, std::uint32_t first, std::uint32_t second, std::uint64_t second_length) {
  const std::uint32_t modulus = kind == LENS_CHECKSUM_CRC32 ? crc32_modulus : crc32c_modulus;
  static constexpr std::array powers{squares_of_x_to_the_8(crc32_modulus), squares_of_x_to_the_8(crc32c_modulus)};
  for (; second_length != 0; second_length &= second_length - 1)
    first = multiply(first, powers[kind == LENS_CHECKSUM_CRC32 ? 0 : 1][std::countr_zero(second_length)], modulus);
  return first ^ second;
}

}  // namespace lens::core
