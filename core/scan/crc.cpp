#include "scan/crc.hpp"

#include <isa-l/crc.h>

#include <lens/plugin.h>

namespace lens::core {
namespace {

// Polynomials over GF(2), reflected: the top bit is x^0.
constexpr std::uint32_t x_to_the_8 = 0x00800000;

std::uint32_t multiply(std::uint32_t a, std::uint32_t b, std::uint32_t modulus) {
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= b & (0U - (a >> 31));
    b = (b >> 1) ^ (modulus & (0U - (b & 1)));
  }
  return product;
}

}  // namespace

std::uint32_t crc_extend(std::uint32_t kind, std::uint32_t crc, const std::byte* data, std::size_t length) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(data);
  if (kind == LENS_CHECKSUM_CRC32) return crc32_gzip_refl(crc, bytes, length);
  return ~crc32_iscsi(const_cast<unsigned char*>(bytes), static_cast<int>(length), ~crc);
}

// Appending n bytes multiplies the first CRC by x^(8n).
std::uint32_t crc_join(std::uint32_t kind, std::uint32_t first, std::uint32_t second, std::uint64_t second_length) {
  const std::uint32_t modulus = kind == LENS_CHECKSUM_CRC32 ? 0xEDB88320 : 0x82F63B78;
  for (std::uint32_t power = x_to_the_8; second_length != 0; second_length >>= 1) {
    if ((second_length & 1) != 0) first = multiply(first, power, modulus);
    power = multiply(power, power, modulus);
  }
  return first ^ second;
}

}  // namespace lens::core
