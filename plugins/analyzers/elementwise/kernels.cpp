#include "kernels.hpp"

#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "analyzers/elementwise/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::elementwise::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Bf16 = std::uint16_t;
using Doubles = hn::ScalableTag<double>;
using OneDouble = hn::CappedTag<double, 1>;

// Loads values of any type into lanes that are at least as wide.
template <class Tag, class Stored>
HWY_INLINE hn::Vec<Tag> load(Tag tag, const Stored* values) {
  if constexpr (std::is_same_v<hn::TFromD<Tag>, Stored>) {
    return hn::LoadU(tag, values);
  } else if constexpr (std::is_same_v<hn::TFromD<Tag>, double>) {
    return hn::PromoteTo(tag, load(hn::Rebind<float, Tag>(), values));
  } else {
    const auto words = hn::PromoteTo(hn::RebindToUnsigned<Tag>(), hn::LoadU(hn::Rebind<Bf16, Tag>(), values));
    return hn::BitCast(tag, hn::ShiftLeft<16>(words));
  }
}

// Calls `use` with typed pointers to two operands, each BF16 or F32.
template <class Use>
HWY_INLINE auto with_floats(Operand a, Operand b, Use use) {
  const auto halves = [](Operand operand) { return static_cast<const Bf16*>(operand.data); };
  const auto floats = [](Operand operand) { return static_cast<const float*>(operand.data); };
  if (a.type == Operand::Type::bf16) return b.type == a.type ? use(halves(a), halves(b)) : use(halves(a), floats(b));
  return b.type == a.type ? use(floats(a), floats(b)) : use(floats(a), halves(b));
}

template <class Use>
HWY_INLINE auto with_values(Operand a, Operand b, Use use) {
  if (a.type != Operand::Type::f64) return with_floats(a, b, use);
  return use(static_cast<const double*>(a.data), static_cast<const double*>(b.data));
}

// Rounds after the product and again after the sum, as NumPy does.
template <class Tag, class Vector>
HWY_INLINE auto exceeds(Tag tag, Vector distance, Vector other, Tolerance tolerance) {
  const auto relative = hn::Mul(hn::Set(tag, tolerance.rtol), hn::Abs(other));
  return hn::Gt(distance, hn::Add(hn::Set(tag, tolerance.atol), relative));
}

// Adds whole vectors to `sums`, and returns where it stopped.
template <class Tag, class Base, class Other>
std::size_t compare_vectors(Tag tag, const Base* base, const Other* other, std::size_t i, std::size_t end,
                            Tolerance tolerance, ChunkSums& sums) {
  const auto zero = hn::Zero(tag);
  auto base_squares = zero, other_squares = zero, product = zero, sum = zero, squares = zero;
  auto largest = zero, largest_mismatch = zero;
  std::uint64_t mismatch_count = 0, changed_count = 0;
  for (; i + hn::Lanes(tag) <= end; i += hn::Lanes(tag)) {
    const auto a = load(tag, base + i);
    const auto b = load(tag, other + i);
    const auto difference = hn::Sub(b, a);
    const auto distance = hn::Abs(difference);
    const auto mismatches = exceeds(tag, distance, b, tolerance);
    base_squares = hn::MulAdd(a, a, base_squares);
    other_squares = hn::MulAdd(b, b, other_squares);
    product = hn::MulAdd(a, b, product);
    sum = hn::Add(sum, difference);
    squares = hn::MulAdd(difference, difference, squares);
    largest = hn::Max(largest, distance);
    largest_mismatch = hn::Max(largest_mismatch, hn::IfThenElseZero(mismatches, distance));
    mismatch_count += hn::CountTrue(tag, mismatches);
    changed_count += hn::CountTrue(tag, hn::Gt(distance, zero));
  }
  sums.base_squares += hn::GetLane(hn::SumOfLanes(tag, base_squares));
  sums.other_squares += hn::GetLane(hn::SumOfLanes(tag, other_squares));
  sums.product += hn::GetLane(hn::SumOfLanes(tag, product));
  sums.difference += hn::GetLane(hn::SumOfLanes(tag, sum));
  sums.difference_squares += hn::GetLane(hn::SumOfLanes(tag, squares));
  sums.max_abs_diff = HWY_MAX(sums.max_abs_diff, hn::GetLane(hn::MaxOfLanes(tag, largest)));
  sums.max_mismatch = HWY_MAX(sums.max_mismatch, hn::GetLane(hn::MaxOfLanes(tag, largest_mismatch)));
  sums.mismatch_count += mismatch_count;
  sums.changed_count += changed_count;
  return i;
}

void compare_chunk(Operand base, Operand other, std::size_t begin, std::size_t end, Tolerance tolerance,
                   ChunkSums& sums) {
  with_values(base, other, [&](const auto* a, const auto* b) {
    const std::size_t rest = compare_vectors(Doubles(), a, b, begin, end, tolerance, sums);
    compare_vectors(OneDouble(), a, b, rest, end, tolerance, sums);
  });
}

template <class Stored>
double sum_squares_of(const Stored* values, std::size_t i, std::size_t end) {
  const Doubles tag;
  const std::size_t lanes = hn::Lanes(tag);
  auto even = hn::Zero(tag), odd = even;  // two chains hide each other's latency
  for (; i + 2 * lanes <= end; i += 2 * lanes) {
    const auto first = load(tag, values + i), second = load(tag, values + i + lanes);
    even = hn::MulAdd(first, first, even);
    odd = hn::MulAdd(second, second, odd);
  }
  double sum = hn::GetLane(hn::SumOfLanes(tag, hn::Add(even, odd)));
  for (; i < end; ++i) {
    const double value = hn::GetLane(load(OneDouble(), values + i));
    sum += value * value;
  }
  return sum;
}

double sum_squares(Operand values, std::size_t begin, std::size_t end) {
  return with_values(values, values, [&](const auto* a, const auto*) { return sum_squares_of(a, begin, end); });
}

template <class Stored>
double peak_of(const Stored* values, std::size_t i, std::size_t end) {
  using Lane = std::conditional_t<std::is_same_v<Stored, double>, double, float>;
  const hn::CappedTag<Lane, 8> tag;
  auto peaks = hn::Zero(tag);
  for (; i + hn::Lanes(tag) <= end; i += hn::Lanes(tag)) peaks = hn::Max(peaks, hn::Abs(load(tag, values + i)));
  Lane peak = hn::GetLane(hn::MaxOfLanes(tag, peaks));
  for (; i < end; ++i) peak = HWY_MAX(peak, hn::GetLane(hn::Abs(load(hn::CappedTag<Lane, 1>(), values + i))));
  return peak;
}

double sum_peak_squares(Operand values, std::size_t count, std::size_t group) {
  return with_values(values, values, [&](const auto* a, const auto*) {
    double sum = 0;
    for (std::size_t begin = 0; begin < count; begin += group) {
      const std::size_t end = HWY_MIN(begin + group, count);
      const double peak = peak_of(a, begin, end);
      sum += peak * peak * static_cast<double>(end - begin);
    }
    return sum;
  });
}

// Stops at the first vector that holds such a mismatch, or that would pass the end.
template <class Tag, class Base, class Other>
std::size_t skip_matches(Tag tag, const Base* base, const Other* other, std::size_t i, std::size_t end,
                         Tolerance tolerance, double at_least) {
  for (; i + hn::Lanes(tag) <= end; i += hn::Lanes(tag)) {
    const auto b = load(tag, other + i);
    const auto distance = hn::Abs(hn::Sub(b, load(tag, base + i)));
    const auto is_large = hn::Ge(distance, hn::Set(tag, at_least));
    if (!hn::AllFalse(tag, hn::And(is_large, exceeds(tag, distance, b, tolerance)))) break;
  }
  return i;
}

std::size_t find_mismatch(Operand base, Operand other, std::size_t begin, std::size_t end, Tolerance tolerance,
                          double at_least) {
  return with_values(base, other, [&](const auto* a, const auto* b) {
    const std::size_t near = skip_matches(Doubles(), a, b, begin, end, tolerance, at_least);
    return skip_matches(OneDouble(), a, b, near, end, tolerance, at_least);
  });
}

// Adding a power of two whose last place is the narrow type's, and taking it away again, makes the processor round.
// Stops at the first vector that disagrees, or that would pass the end.
template <class Tag, class Wide, class Narrow>
std::size_t skip_rounded(Tag tag, const Wide* wide, const Narrow* narrow, std::size_t i, std::size_t end,
                         int mantissa_bits, float smallest_normal) {
  const auto exponent_mask = hn::BitCast(tag, hn::Set(hn::RebindToUnsigned<Tag>(), 0x7F800000U));
  const auto lost_places = hn::Set(tag, static_cast<float>(1 << (23 - mantissa_bits)));
  for (; i + hn::Lanes(tag) <= end; i += hn::Lanes(tag)) {
    const auto value = load(tag, wide + i);
    const auto power = hn::Max(hn::And(value, exponent_mask), hn::Set(tag, smallest_normal));
    const auto shift = hn::Mul(power, lost_places);
    const auto rounded = hn::CopySignToAbs(hn::Sub(hn::Add(hn::Abs(value), shift), shift), value);
    if (!hn::AllTrue(tag, hn::Eq(rounded, load(tag, narrow + i)))) break;
  }
  return i;
}

bool is_plainly_rounded(Operand wide, Operand narrow, std::size_t count, int mantissa_bits, float smallest_normal) {
  return with_floats(wide, narrow, [&](const auto* a, const auto* b) {
    const std::size_t rest = skip_rounded(hn::ScalableTag<float>(), a, b, 0, count, mantissa_bits, smallest_normal);
    return skip_rounded(hn::CappedTag<float, 1>(), a, b, rest, count, mantissa_bits, smallest_normal) == count;
  });
}

}  // namespace lens::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::elementwise {

HWY_EXPORT(compare_chunk);
HWY_EXPORT(sum_squares);
HWY_EXPORT(sum_peak_squares);
HWY_EXPORT(find_mismatch);
HWY_EXPORT(is_plainly_rounded);

ChunkSums compare_chunk(Operand base, Operand other, std::size_t begin, std::size_t end, Tolerance tolerance) {
  ChunkSums sums;
  HWY_DYNAMIC_DISPATCH(compare_chunk)(base, other, begin, end, tolerance, sums);
  return sums;
}

double sum_squares(Operand values, std::size_t begin, std::size_t end) {
  return HWY_DYNAMIC_DISPATCH(sum_squares)(values, begin, end);
}

double sum_peak_squares(Operand values, std::size_t count, std::size_t group) {
  return HWY_DYNAMIC_DISPATCH(sum_peak_squares)(values, count, group);
}

std::size_t find_mismatch(Operand base, Operand other, std::size_t begin, std::size_t end, Tolerance tolerance,
                          double at_least) {
  return HWY_DYNAMIC_DISPATCH(find_mismatch)(base, other, begin, end, tolerance, at_least);
}

bool is_plainly_rounded(Operand wide, Operand narrow, std::size_t count, int mantissa_bits, float smallest_normal) {
  return HWY_DYNAMIC_DISPATCH(is_plainly_rounded)(wide, narrow, count, mantissa_bits, smallest_normal);
}

}  // namespace lens::elementwise
#endif
