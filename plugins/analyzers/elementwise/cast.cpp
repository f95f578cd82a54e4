#include "hints.hpp"

#include <algorithm>

#include "elements.hpp"

namespace lens::elementwise {
namespace {

// As if the format had no largest value.
double round_unbounded(double value, const FloatFormat& format) {
  if (!std::isfinite(value)) return value;
  const int last_place = std::ilogb(std::max(std::abs(value), format.smallest_normal)) - format.mantissa_bits;
  return std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
}

bool rounds_directly(double from, double to, const FloatFormat& format) {
  if (std::isnan(from)) return std::isnan(to);
  const double rounded = round_unbounded(from, format);
  if (std::abs(rounded) <= format.largest) return rounded == to;
  if (format.has_infinity) return to == std::copysign(HUGE_VAL, from);
  // Libraries disagree on what an overflow gives when there is no infinity.
  return std::isnan(to) || to == std::copysign(format.largest, from);
}

// PyTorch takes F64 to the small types by way of F32, which rounds twice.
bool rounds(double from, double to, const FloatFormat& format) {
  if (from == to || rounds_directly(from, to, format)) return true;
  return format.mantissa_bits < 23 && rounds_directly(round_unbounded(from, *format_of(LENS_F32)), to, format);
}

bool is_rounded(const Value& from, const Value& to, const std::optional<FloatFormat>& format) {
  if (!format) return from.real == to.real && from.imaginary == 0;
  return rounds(static_cast<double>(from.real), static_cast<double>(to.real), *format) &&
         rounds(from.imaginary, to.imaginary, *format);
}

}  // namespace

bool is_rounded(const Block& from, const Block& to) {
  const std::optional<FloatFormat> format = format_of(to.dtype());
  if (format && traits(to.dtype()).bytes <= 2 && fits_in_float(from.dtype()) &&
      is_plainly_rounded(as_floats(from), as_floats(to), from.size(), format->mantissa_bits,
                         static_cast<float>(format->smallest_normal))) {
    return true;
  }
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (!is_rounded(value_at(from, i), value_at(to, i), format)) return false;
  }
  return true;
}

}  // namespace lens::elementwise
