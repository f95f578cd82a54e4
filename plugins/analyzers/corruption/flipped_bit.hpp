// Which one bit, if it was set by accident, turned an ordinary value into a tensor's outlier.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "lib/pair_stats/float_format.hpp"

namespace lens::corruption {

struct Outlier {
  double value;
  double others_from;  // the range of the other magnitudes; from 0 if that end is not known
  double others_to;
  double bulk;
};

struct FlippedBit {
  int bit;  // 0 is the lowest
  double original;
};

// `value` is a normal number. Nothing if that bit of its exponent is not set.
inline std::optional<double> without_exponent_bit(double value, int bit, int bias) {
  const int exponent = std::ilogb(value) + bias;
  const int step = 1 << bit;
  if (exponent <= 0 || (exponent & step) == 0) return std::nullopt;
  if (exponent != step) return std::ldexp(value, -step);
  // A subnormal has no leading 1.
  return std::ldexp(std::ldexp(value, -std::ilogb(value)) - std::copysign(1.0, value), 1 - bias);
}

// If several bits bring the value back into the range of the others, the one that makes it most typical.
inline std::optional<FlippedBit> flipped_bit(lens_dtype dtype, const Outlier& outlier) {
  constexpr double slack = 2;                 // the value may have been the largest or the smallest
  constexpr double implausibly_small = 1e-6;  // of the bulk
  const std::optional<pair_stats::FloatFormat> format = pair_stats::format_of(dtype);
  // In one byte, nearly every value is a bit away from an ordinary one, so that would explain nothing.
  if (!format || traits(dtype).kind == Kind::complex || traits(dtype).bytes == 1) return std::nullopt;
  const int bias = std::ilogb(format->largest);
  const double lowest = std::max(outlier.others_from / slack, outlier.bulk * implausibly_small);
  // The median magnitude of a normal distribution is about a quarter of its 99th percentile.
  const auto oddness = [&](double value) { return std::abs(std::log(std::abs(value) / (outlier.bulk / 4))); };

  std::optional<FlippedBit> best;
  for (int bit = 0; (1 << bit) <= bias + 1; ++bit) {
    const std::optional<double> original = without_exponent_bit(outlier.value, bit, bias);
    if (!original || std::abs(*original) < lowest || std::abs(*original) > outlier.others_to * slack) continue;
    if (!best || oddness(*original) < oddness(best->original)) best = {format->mantissa_bits + bit, *original};
  }
  return best;
}

}  // namespace lens::corruption
