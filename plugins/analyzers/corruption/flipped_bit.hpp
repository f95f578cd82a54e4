// Which one bit, if it was set by accident, turned an ordinary value into a tensor's outlier.
#pragma once

#include <lens/abi/base.h>

#include <algorithm>
#include <cmath>
#include <optional>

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

struct FloatFields {
  int exponent_bits;
  int fraction_bits;

  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }

  // `value` is a normal number. Nothing if that bit of its exponent is not set.
  [[nodiscard]] std::optional<double> without_exponent_bit(double value, int bit) const {
    const int exponent = std::ilogb(value) + bias();
    const int step = 1 << bit;
    if (exponent <= 0 || (exponent & step) == 0) return std::nullopt;
    if (exponent != step) return std::ldexp(value, -step);
    // A subnormal has no leading 1.
    return std::ldexp(std::ldexp(value, -std::ilogb(value)) - std::copysign(1.0, value), 1 - bias());
  }
};

// In one byte, nearly every value is a bit away from an ordinary one, so that would explain nothing.
inline std::optional<FloatFields> fields_of(lens_dtype dtype) {
  switch (dtype) {
    case LENS_F64: return FloatFields{11, 52};
    case LENS_F32: return FloatFields{8, 23};
    case LENS_BF16: return FloatFields{8, 7};
    case LENS_F16: return FloatFields{5, 10};
    default: return std::nullopt;
  }
}

// If several bits bring the value back into the range of the others, the one that makes it most typical.
inline std::optional<FlippedBit> flipped_bit(lens_dtype dtype, const Outlier& outlier) {
  constexpr double slack = 2;                 // the value may have been the largest or the smallest
  constexpr double implausibly_small = 1e-6;  // of the bulk
  const std::optional<FloatFields> fields = fields_of(dtype);
  if (!fields) return std::nullopt;
  const double lowest = std::max(outlier.others_from / slack, outlier.bulk * implausibly_small);
  // The median magnitude of a normal distribution is about a quarter of its 99th percentile.
  const auto oddness = [&](double value) { return std::abs(std::log(std::abs(value) / (outlier.bulk / 4))); };

  std::optional<FlippedBit> best;
  for (int bit = 0; bit < fields->exponent_bits; ++bit) {
    const std::optional<double> original = fields->without_exponent_bit(outlier.value, bit);
    if (!original || std::abs(*original) < lowest || std::abs(*original) > outlier.others_to * slack) continue;
    if (!best || oddness(*original) < oddness(best->original)) best = {fields->fraction_bits + bit, *original};
  }
  return best;
}

}  // namespace lens::corruption
