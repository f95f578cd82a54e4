#include "constants.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "lib/pair_stats/float_format.hpp"

namespace lens::diff {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr Interval nothing{infinity, -infinity};

pair_stats::RoundingError precision_of(lens_dtype dtype) {
  // With room for the rounding of the arithmetic here.
  if (dtype == LENS_F64) return {.absolute = 0x1p-1072, .relative = 0x1p-51};
  // F8_E8M0 holds exponents, which are as exact as integers.
  if (traits(dtype).kind != Kind::floating || dtype == LENS_F8_E8M0) return {};
  return pair_stats::rounding_error(dtype);
}

}  // namespace

Rounding::Rounding(lens_dtype base, lens_dtype other) {
  for (const lens_dtype dtype : {base, other}) {
    relative = std::max(relative, precision_of(dtype).relative);
    absolute = std::max(absolute, precision_of(dtype).absolute);
    if (dtype == LENS_I64 || dtype == LENS_U64) limit = 0x1p52;
  }
}

double Rounding::error_at(double value) const {
  constexpr std::uint64_t exponent_bits = 0x7FF0'0000'0000'0000;
  return std::max(std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & exponent_bits) * relative, absolute);
}

void Interval::intersect(const Interval& other) {
  low = std::max(low, other.low);
  high = std::min(high, other.high);
}

double Interval::roundest() const {
  const double middle = low / 2 + high / 2;
  for (int digits = 1; digits < std::numeric_limits<double>::max_digits10; ++digits) {
    std::array<char, 32> text{};
    const char* end = std::to_chars(text.begin(), text.end(), middle, std::chars_format::general, digits).ptr;
    double rounded = middle;
    std::from_chars(text.begin(), end, rounded);
    // Arithmetic on F32 tensors rounds the constant first.
    if (holds(rounded) || holds(static_cast<float>(rounded))) return rounded;
  }
  return middle;
}

void Constants::update(std::span<const double> base, std::span<const double> other, const Rounding& rounding) {
  for (std::size_t i = 0; i < base.size() && !(offsets_.is_empty() && scales_.is_empty()); ++i) {
    const double a = base[i];
    const double b = other[i];
    if (std::abs(a) <= rounding.limit && std::abs(b) <= rounding.limit) {
      const double error = rounding.error_at(a) + rounding.error_at(b);
      offsets_.intersect({b - a - error, b - a + error});
      ++offset_count_;
      if (!scales_.is_empty()) update_scales(a, b, rounding);
    } else if (std::isinf(a) && a == b) {
      scales_.intersect({0, infinity});
    } else if (std::isinf(a) && a == -b) {
      offsets_ = nothing;
      scales_.intersect({-infinity, 0});
    } else {
      offsets_ = scales_ = nothing;
    }
  }
}

void Constants::update_scales(double base, double other, const Rounding& rounding) {
  const double size = std::abs(base);
  const double base_error = rounding.error_at(base);
  const double other_error = rounding.error_at(other);
  if (size <= base_error) {
    const double excess = std::abs(other) - other_error;
    if (excess > 0)
      least_scale_ = std::max(least_scale_, size + base_error > 0 ? excess / (size + base_error) : infinity);
    return;
  }
  const double signed_other = base < 0 ? -other : other;
  const double low = signed_other - other_error;
  const double high = signed_other + other_error;
  scales_.intersect({low / (low < 0 ? size - base_error : size + base_error),
                     high / (high < 0 ? size + base_error : size - base_error)});
  ++scale_count_;
}

void Constants::merge(const Constants& next) {
  offsets_.intersect(next.offsets_);
  scales_.intersect(next.scales_);
  least_scale_ = std::max(least_scale_, next.least_scale_);
  offset_count_ += next.offset_count_;
  scale_count_ += next.scale_count_;
}

std::optional<double> Constants::offset() const {
  if (offset_count_ < 2 || offsets_.is_empty() || offsets_.holds(0)) return std::nullopt;
  const double constant = offsets_.roundest();
  return std::isfinite(constant) ? std::optional(constant) : std::nullopt;
}

std::optional<double> Constants::scale() const {
  if (scale_count_ < 2 || scales_.holds(0)) return std::nullopt;
  Interval scales = scales_;
  scales.intersect(scales.low > 0 ? Interval{least_scale_, infinity} : Interval{-infinity, -least_scale_});
  if (scales.is_empty() || scales.holds(1)) return std::nullopt;
  const double constant = scales.roundest();
  return std::isfinite(constant) ? std::optional(constant) : std::nullopt;
}

}  // namespace lens::diff
