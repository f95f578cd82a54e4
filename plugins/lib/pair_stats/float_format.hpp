// The precision and range of each floating-point dtype.
#pragma once

#include <cfloat>
#include <lens/sdk/dtype.hpp>

namespace lens::pair_stats {

struct FloatFormat {
  int mantissa_bits;
  double smallest_normal;
  double largest;
  bool has_infinity = true;
};

// Of the parts, for a complex dtype.
inline std::optional<FloatFormat> format_of(lens_dtype dtype) {
  switch (dtype) {
    case LENS_F64:
    case LENS_C128: return FloatFormat{52, DBL_MIN, DBL_MAX};
    case LENS_F32:
    case LENS_C64: return FloatFormat{23, FLT_MIN, FLT_MAX};
    case LENS_F16:
    case LENS_C32: return FloatFormat{10, 0x1p-14, 65504};
    case LENS_BF16: return FloatFormat{7, FLT_MIN, 0x1.FEp127};
    case LENS_F8_E5M2: return FloatFormat{2, 0x1p-14, 57344};
    case LENS_F8_E4M3: return FloatFormat{3, 0x1p-6, 448, false};
    case LENS_F8_E4M3FNUZ: return FloatFormat{3, 0x1p-7, 240, false};
    case LENS_F8_E5M2FNUZ: return FloatFormat{2, 0x1p-15, 57344, false};
    case LENS_F8_E8M0: return FloatFormat{0, 0x1p-127, 0x1p127, false};
    default: return std::nullopt;
  }
}

// Rounding to a dtype moves a value by at most `absolute + relative * |value|`.
struct RoundingError {
  double absolute = 0;
  double relative = 0;
};

inline RoundingError rounding_error(lens_dtype dtype) {
  const std::optional<FloatFormat> format = format_of(dtype);
  if (!format) return {};
  const double relative = std::ldexp(1.0, -format->mantissa_bits - 1);
  return {relative * format->smallest_normal, relative};
}

}  // namespace lens::pair_stats
