#include "formats/orbax/dtypes.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace orbax {
namespace {

struct PlainType {
  std::string_view zarr3;
  std::string_view numpy;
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

// A type of which TensorStore keeps one value in the low bits of each byte.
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

// zarr spells what JSON lacks as a string.
std::optional<double> real_of(const Json& value) {
  if (value.text() == "NaN") return NAN;
  if (value.text() == "Infinity") return INFINITY;
  if (value.text() == "-Infinity") return -INFINITY;
  return value.number();
}

std::optional<std::uint64_t> bits_of(lens_dtype dtype, const Json& fill_value) {
  const lens::Kind kind = lens::traits(dtype).kind;
  if (kind == lens::Kind::boolean) return fill_value.flag();
  if (kind == lens::Kind::unsigned_integer || kind == lens::Kind::signed_integer) return fill_value.integer();
  const auto value = real_of(fill_value);
  if (!value || kind == lens::Kind::complex) return std::nullopt;
  if (dtype == LENS_F64) return std::bit_cast<std::uint64_t>(*value);
  if (dtype == LENS_F32) return std::bit_cast<std::uint32_t>(static_cast<float>(*value));
  for (std::uint32_t bits = 0; bits >> (8 * lens::traits(dtype).bytes) == 0; ++bits) {
    const double candidate = lens::pattern_value(dtype, static_cast<std::uint16_t>(bits));
    if (std::isnan(*value) ? std::isnan(candidate) : candidate == *value) return bits;
  }
  return std::nullopt;
}

}  // namespace

bool is_zero(const Json& value) {
  if (!value.members().empty()) return std::ranges::all_of(value.members(), is_zero);
  return !value || value.flag() == false || value.number() == 0.0;
}

ElementType element_type(std::string_view name) {
  for (const PlainType& type : plain_types) {
    if (name.empty() || (name != type.zarr3 && name != type.numpy)) continue;
    return {type.dtype, std::string(lens::traits(type.dtype).name), lens::traits(type.dtype).bytes};
  }
  if (name == "int4") return one_per_byte(LENS_I8, "I4", small_integer<4>);
  if (name == "int2") return one_per_byte(LENS_I8, "I2", small_integer<2>);
  if (name == "float4_e2m1fn") return one_per_byte(LENS_F32, "F4", e2m1);
  if (name == "float8_e4m3b11fnuz") return one_per_byte(LENS_F32, "F8_E4M3B11FNUZ", e4m3b11);
  if (name == "float8_e3m4") return one_per_byte(LENS_F32, "F8_E3M4", e3m4);
  return {0, std::string(name)};
}

std::string fill_element(const ElementType& type, const Json& fill_value) {
  std::string bytes(type.stored_bytes, '\0');
  // E8M0 has no zero.
  if (is_zero(fill_value) && type.dtype != LENS_F8_E8M0) return bytes;
  const auto bits = type.encoding ? std::nullopt : bits_of(type.dtype, fill_value);
  if (!bits) throw lens::unsupported("a chunk stands for a fill value that lens cannot turn into " + type.name);
  std::memcpy(bytes.data(), &*bits, bytes.size());
  return bytes;
}

}  // namespace orbax
