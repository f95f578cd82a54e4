// Element types, and the exact value of each bit pattern.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "../abi/base.h"

namespace lens {

enum class Kind { boolean, unsigned_integer, signed_integer, floating, complex };

struct DtypeTraits {
  std::string_view name;
  std::size_t bytes;
  Kind kind;
};

namespace detail {

// In the order of their numbers, from 1.
inline constexpr std::array<DtypeTraits, 21> dtypes{{
    {"BOOL", 1, Kind::boolean},         {"U8", 1, Kind::unsigned_integer},  {"I8", 1, Kind::signed_integer},
    {"U16", 2, Kind::unsigned_integer}, {"I16", 2, Kind::signed_integer},   {"U32", 4, Kind::unsigned_integer},
    {"I32", 4, Kind::signed_integer},   {"U64", 8, Kind::unsigned_integer}, {"I64", 8, Kind::signed_integer},
    {"F16", 2, Kind::floating},         {"BF16", 2, Kind::floating},        {"F32", 4, Kind::floating},
    {"F64", 8, Kind::floating},         {"F8_E4M3", 1, Kind::floating},     {"F8_E5M2", 1, Kind::floating},
    {"F8_E4M3FNUZ", 1, Kind::floating}, {"F8_E5M2FNUZ", 1, Kind::floating}, {"F8_E8M0", 1, Kind::floating},
    {"C32", 4, Kind::complex},          {"C64", 8, Kind::complex},          {"C128", 16, Kind::complex},
}};

}  // namespace detail

constexpr bool is_dtype(lens_dtype dtype) { return dtype >= 1 && dtype <= detail::dtypes.size(); }
constexpr const DtypeTraits& traits(lens_dtype dtype) { return detail::dtypes.at(dtype - 1); }

constexpr std::optional<lens_dtype> dtype_named(std::string_view name) {
  for (lens_dtype dtype = 1; is_dtype(dtype); ++dtype) {
    if (traits(dtype).name == name) return dtype;
  }
  return std::nullopt;
}

// The value of a sign, exponent and mantissa, for a type with subnormals and no special codes.
inline float minifloat(unsigned bits, int exponent_bits, int mantissa_bits, int bias) {
  const unsigned mantissa = bits & ((1U << mantissa_bits) - 1);
  const unsigned exponent = (bits >> mantissa_bits) & ((1U << exponent_bits) - 1);
  const unsigned significand = exponent == 0 ? mantissa : mantissa | 1U << mantissa_bits;
  const int scale = static_cast<int>(exponent == 0 ? 1 : exponent) - bias - mantissa_bits;
  const float magnitude = std::ldexp(static_cast<float>(significand), scale);
  return (bits >> (exponent_bits + mantissa_bits) & 1) != 0 ? -magnitude : magnitude;
}

inline float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

inline float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = std::uint32_t{bits & 0x8000U} << 16;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  const std::uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23);
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : normal));
}

// The value of a bit pattern of any dtype of one or two bytes. A float holds each of them exactly.
inline float pattern_value(lens_dtype dtype, std::uint16_t bits) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  switch (dtype) {
    case LENS_BOOL: return bits != 0 ? 1.0F : 0.0F;
    case LENS_I8: return static_cast<std::int8_t>(bits);
    case LENS_I16: return static_cast<std::int16_t>(bits);
    case LENS_F16: return f16_to_float(bits);
    case LENS_BF16: return bf16_to_float(bits);
    case LENS_F8_E4M3: return (bits & 0x7F) == 0x7F ? nan : minifloat(bits, 4, 3, 7);
    case LENS_F8_E5M2: return f16_to_float(static_cast<std::uint16_t>(bits << 8));
    case LENS_F8_E4M3FNUZ: return bits == 0x80 ? nan : minifloat(bits, 4, 3, 8);
    case LENS_F8_E5M2FNUZ: return bits == 0x80 ? nan : minifloat(bits, 5, 2, 16);
    case LENS_F8_E8M0: return bits == 0xFF ? nan : std::ldexp(1.0F, bits - 127);
    default: return bits;
  }
}

}  // namespace lens
