#include "cost.hpp"

#include <algorithm>
#include <numbers>

namespace lens::quant {
namespace {

using pair_stats::Wide;

struct FloatType {
  int mantissa_bits;
  double smallest_step;
};

FloatType float_type(lens_dtype dtype) {
  switch (dtype) {
    case LENS_F8_E4M3:
    case LENS_F8_E4M3FNUZ: return {3, 0x1p-9};
    case LENS_F8_E5M2:
    case LENS_F8_E5M2FNUZ: return {2, 0x1p-16};
    default: return {7, 0x1p-24};  // a wider type may have passed through BF16 or F16
  }
}

// Relative to the signal, and the same for any distribution that spans a few powers of two.
Wide float_noise(int mantissa_bits) { return 0.045 * std::ldexp(1.0, -2 * mantissa_bits); }

// The number in `int4`, `nvfp4` or `Q4_K`. A name without one is given a bit for its scales.
double code_bits(const Operand& weight) {
  if (weight.scheme.starts_with("TQ")) return 2;  // three levels, however they are packed
  const std::size_t digit = weight.scheme.find_first_of("123456789");
  const double bits = digit == std::string::npos ? weight.stored_bits - 1 : weight.scheme[digit] - '0';
  return std::floor(std::min(bits, weight.stored_bits));
}

std::optional<Wide> expected_noise(const Operand& other, const pair_stats::Result& result) {
  const pair_stats::Sums& sums = result.sums;
  if (other.scheme.empty()) {
    if (!is_dtype(other.dtype) || traits(other.dtype).kind != Kind::floating) return std::nullopt;
    const FloatType type = float_type(other.dtype);
    return float_noise(type.mantissa_bits) * sums.base_squares +
           type.smallest_step * type.smallest_step / 12 * static_cast<Wide>(sums.count);
  }
  if (other.scheme.starts_with("fp8")) {
    return float_noise(other.dtype_name.starts_with("F8_E4M3") ? 3 : 2) * sums.base_squares;
  }
  // ggml's codebooks come within this much of the best that any code of their size can do for a normal distribution.
  constexpr double codebook_loss_db = 4.5;
  if (other.scheme.starts_with("IQ") && code_bits(other) < 4) {
    return sums.base_squares * std::exp2(-2 * other.stored_bits) * std::pow(10, codebook_loss_db / 10);
  }
  // A sign times the mean magnitude.
  if (other.scheme == "Q1_0") return sums.base_squares * (1 - 2 / std::numbers::pi);
  // Even steps from zero to the largest value under each scale, so outliers cost what they must. Other grids, such as
  // NF4 and E2M1, come within 3 dB of that.
  const double steps = std::exp2(code_bits(other) - 1) - 1;
  if (steps < 1) return std::nullopt;
  return result.peak_squares / (12 * steps * steps);
}

}  // namespace

std::optional<double> expected_sqnr_db(const Operand& other, const pair_stats::Result& result) {
  const std::optional<Wide> noise = expected_noise(other, result);
  if (!noise || !(*noise > 0) || !std::isfinite(*noise) || result.sums.base_squares == 0) return std::nullopt;
  return static_cast<double>(10 * std::log10(result.sums.base_squares / *noise));
}

double factor_share(const pair_stats::Sums& sums) {
  if (sums.difference_squares == 0 || sums.base_squares == 0) return 0;
  const Wide along_base = sums.product - sums.base_squares;
  return static_cast<double>(along_base * along_base / (sums.base_squares * sums.difference_squares));
}

double offset_share(const pair_stats::Sums& sums) {
  if (sums.difference_squares == 0) return 0;
  return static_cast<double>(sums.difference * sums.difference /
                             (static_cast<Wide>(sums.count) * sums.difference_squares));
}

}  // namespace lens::quant
