#include "lib/jax_types/jax_types.hpp"

#include <array>
#include <cmath>
#include <memory>

namespace jax_types {
namespace {

struct PlainType {
  std::string_view name;
  std::string_view code;
  lens_dtype dtype;
};

constexpr std::array<PlainType, 20> plain_types{{
    {"bool", "b1", LENS_BOOL},
    {"uint8", "u1", LENS_U8},
    {"int8", "i1", LENS_I8},
    {"uint16", "u2", LENS_U16},
    {"int16", "i2", LENS_I16},
    {"uint32", "u4", LENS_U32},
    {"int32", "i4", LENS_I32},
    {"uint64", "u8", LENS_U64},
    {"int64", "i8", LENS_I64},
    {"float16", "f2", LENS_F16},
    {"float32", "f4", LENS_F32},
    {"float64", "f8", LENS_F64},
    {"complex64", "c8", LENS_C64},
    {"complex128", "c16", LENS_C128},
    {"bfloat16", "", LENS_BF16},
    {"float8_e4m3fn", "", LENS_F8_E4M3},
    {"float8_e5m2", "", LENS_F8_E5M2},
    {"float8_e4m3fnuz", "", LENS_F8_E4M3FNUZ},
    {"float8_e5m2fnuz", "", LENS_F8_E5M2FNUZ},
    {"float8_e8m0fnu", "", LENS_F8_E8M0},
}};

// A type of which one value is kept in the low bits of each byte.
template <class Decoded>
ElementType one_per_byte(lens_dtype dtype, const char* name, Decoded (*value_of)(unsigned)) {
  std::array<Decoded, 256> table{};
  for (unsigned bits = 0; bits < table.size(); ++bits) table[bits] = value_of(bits);
  const auto shared = std::make_shared<decltype(table)>(table);
  const auto decode = [shared](const void* in, std::size_t count, std::uint64_t /*first*/, void* out) {
    for (std::size_t i = 0; i < count; ++i) {
      static_cast<Decoded*>(out)[i] = (*shared)[static_cast<const unsigned char*>(in)[i]];
    }
  };
  return {dtype, name, 1, lens::Encoding{1, 1, decode}};
}

template <unsigned Bits>
std::int8_t small_integer(unsigned bits) {
  constexpr int sign = 1 << (Bits - 1);
  return static_cast<std::int8_t>((static_cast<int>(bits % (1U << Bits)) ^ sign) - sign);
}

float e2m1(unsigned bits) { return lens::minifloat(bits, 2, 1, 1); }
float e4m3b11(unsigned bits) { return bits == 0x80 ? NAN : lens::minifloat(bits, 4, 3, 11); }

float e3m4(unsigned bits) {
  const float value = lens::minifloat(bits, 3, 4, 3);
  if ((bits & 0x70) != 0x70) return value;
  return (bits & 0x0F) != 0 ? NAN : std::copysign(INFINITY, value);
}

}  // namespace

ElementType element_type(std::string_view name) {
  for (const PlainType& type : plain_types) {
    if (name.empty() || (name != type.name && name != type.code)) continue;
    return {type.dtype, std::string(lens::traits(type.dtype).name), lens::traits(type.dtype).bytes};
  }
  if (name == "int4") return one_per_byte(LENS_I8, "I4", small_integer<4>);
  if (name == "int2") return one_per_byte(LENS_I8, "I2", small_integer<2>);
  if (name == "float4_e2m1fn") return one_per_byte(LENS_F32, "F4", e2m1);
  if (name == "float8_e4m3b11fnuz") return one_per_byte(LENS_F32, "F8_E4M3B11FNUZ", e4m3b11);
  if (name == "float8_e3m4") return one_per_byte(LENS_F32, "F8_E3M4", e3m4);
  return {0, std::string(name)};
}

}  // namespace jax_types
