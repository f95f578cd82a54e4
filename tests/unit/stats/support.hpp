// What the tests of the vector kernels share.
#pragma once

#include <doctest/doctest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

template <class Test>
void on_every_target(Test test) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const std::string name = hwy::TargetName(target);
    CAPTURE(name);
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// A 16-bit float by the definition of IEEE 754, apart from the SDK's decoding: F16 has 10 mantissa bits, BF16 has 7.
inline double decode_half(unsigned pattern, int mantissa_bits) {
  const int top_exponent = 0x7FFF >> mantissa_bits;
  const int exponent = static_cast<int>(pattern & 0x7FFF) >> mantissa_bits;
  const double fraction = std::ldexp(pattern % (1U << mantissa_bits), -mantissa_bits);
  const double sign = pattern >= 0x8000 ? -1 : 1;
  if (exponent == top_exponent) return fraction == 0 ? sign * std::numeric_limits<double>::infinity() : std::nan("");
  const int bias = top_exponent / 2;
  return sign * (exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias));
}
