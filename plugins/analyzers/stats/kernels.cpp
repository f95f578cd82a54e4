#include "kernels.hpp"

#include <bit>
#include <cmath>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "analyzers/stats/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::stats::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Doubles, class Vector>
HWY_INLINE void accumulate(Doubles doubles, const float* values, double shift, double one, Vector& sum,
                           Vector& squares) {
  const auto value = hn::PromoteTo(doubles, hn::LoadU(hn::Rebind<float, Doubles>(), values));
  const auto deviation = hn::Sub(value, hn::Set(doubles, shift));
  // The same as an addition, on the units that the conversions and subtractions leave idle.
  sum = hn::MulAdd(deviation, hn::Set(doubles, one), sum);
  squares = hn::MulAdd(deviation, deviation, squares);
}

// One pattern of `earlier` is counted for every `Ratio` values, or none if that is 0.
template <std::size_t Ratio>
F32Chunk measure_with(const float* HWY_RESTRICT values, std::size_t count, std::uint16_t* HWY_RESTRICT patterns,
                      const std::uint16_t* HWY_RESTRICT earlier, std::uint32_t* HWY_RESTRICT counters) {
  constexpr std::uint32_t half = 0x8000;
  constexpr std::uint32_t smallest_normal = 0x00800000;
  constexpr float rounds_to_infinity = 0x1.FFp127F;
  const hn::ScalableTag<float> floats;
  const hn::ScalableTag<double> doubles;
  const hn::RebindToUnsigned<decltype(floats)> words;
  const std::size_t lanes = hn::Lanes(doubles);
  const std::size_t step = 4 * lanes;
  const double shift = values[0];
  const auto one = static_cast<double>(count > 0);  // which the compiler cannot fold

  auto min = hn::Set(floats, values[0]);
  auto max = min;
  auto below_smallest = hn::Set(words, ~0U);  // one less than twice the magnitude, so that zero wraps out of the way
  const auto rounded = [&](std::size_t at) HWY_ATTR {
    const auto value = hn::LoadU(floats, values + at);
    const auto bits = hn::BitCast(words, value);
    min = hn::Min(min, value);
    max = hn::Max(max, value);
    below_smallest = hn::Min(below_smallest, hn::Add(hn::Add(bits, bits), hn::Set(words, ~0U)));
    return hn::Add(bits, hn::Set(words, half));
  };
  // Four chains of additions hide each other's latency.
  auto sum0 = hn::Zero(doubles), sum1 = sum0, sum2 = sum0, sum3 = sum0;
  auto squares0 = sum0, squares1 = sum0, squares2 = sum0, squares3 = sum0;
  std::size_t i = 0;
  for (; i + step <= count; i += step) {
    for (std::size_t j = 0; j < step; j += 2 * hn::Lanes(floats)) {
      const auto low = hn::ShiftRight<16>(rounded(i + j));
      const auto pairs = hn::OrAnd(low, rounded(i + j + hn::Lanes(floats)), hn::Set(words, 0xFFFF0000U));
      hn::StoreU(pairs, words, reinterpret_cast<std::uint32_t*>(patterns + i + j));
    }
    accumulate(doubles, values + i, shift, one, sum0, squares0);
    accumulate(doubles, values + i + lanes, shift, one, sum1, squares1);
    accumulate(doubles, values + i + 2 * lanes, shift, one, sum2, squares2);
    accumulate(doubles, values + i + 3 * lanes, shift, one, sum3, squares3);
    if constexpr (Ratio > 0) {
#pragma GCC unroll 32
      for (std::size_t j = 0; j + 2 <= step / Ratio; j += 2) count_pair(earlier + i / Ratio + j, counters);
      if (step / Ratio % 2 != 0) ++counters[earlier[(i + step) / Ratio - 1]];
    }
  }
  const auto sum = hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3));
  const auto squares = hn::Add(hn::Add(squares0, squares1), hn::Add(squares2, squares3));
  F32Chunk chunk{hn::GetLane(hn::MinOfLanes(floats, min)), hn::GetLane(hn::MaxOfLanes(floats, max)),
                 hn::GetLane(hn::SumOfLanes(doubles, sum)), hn::GetLane(hn::SumOfLanes(doubles, squares)), false};
  std::uint32_t lowest = hn::GetLane(hn::MinOfLanes(words, below_smallest));
  for (; i < count; ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(values[i]);
    const double deviation = values[i] - shift;
    chunk = {HWY_MIN(chunk.min, values[i]), HWY_MAX(chunk.max, values[i]), chunk.sum + deviation,
             chunk.squares + deviation * deviation, false};
    lowest = HWY_MIN(lowest, 2 * bits - 1);
    patterns[i] = static_cast<std::uint16_t>((bits + half) >> 16);
    if constexpr (Ratio == 1) ++counters[earlier[i]];
  }
  // A NaN can hide from the minimum and the maximum, but not from the sum.
  chunk.is_ordinary = std::isfinite(chunk.squares) && chunk.max < rounds_to_infinity &&
                      chunk.min > -rounds_to_infinity && lowest >= 2 * smallest_normal - 1;
  return chunk;
}

F32Chunk measure_f32(const float* values, std::size_t count, std::uint16_t* patterns, SideJob job) {
  const auto with_job = job.is_light ? measure_with<SideJob::light_ratio> : measure_with<1>;
  return (job.counters != nullptr ? with_job : measure_with<0>)(values, count, patterns, job.patterns, job.counters);
}

MagnitudeRange widen_range(MagnitudeRange range, std::span<const std::uint16_t> patterns) {
  const hn::ScalableTag<std::uint16_t> tag;
  // Less a page, the first one wraps out of the way.
  auto lowest = static_cast<std::uint16_t>(range.lowest - page_bins);
  std::uint16_t highest = range.highest;
  auto low = hn::Set(tag, lowest);
  auto high = hn::Set(tag, highest);
  for (; patterns.size() >= 2 * hn::Lanes(tag); patterns = patterns.subspan(2 * hn::Lanes(tag))) {
    const auto a = hn::And(hn::LoadU(tag, patterns.data()), hn::Set(tag, 0x7FFF));
    const auto b = hn::And(hn::LoadU(tag, patterns.data() + hn::Lanes(tag)), hn::Set(tag, 0x7FFF));
    low = hn::Min(low, hn::Min(hn::Sub(a, hn::Set(tag, page_bins)), hn::Sub(b, hn::Set(tag, page_bins))));
    high = hn::Max(high, hn::Max(a, b));
  }
  lowest = hn::GetLane(hn::MinOfLanes(tag, low));
  highest = hn::GetLane(hn::MaxOfLanes(tag, high));
  for (const std::uint16_t pattern : patterns) {
    const auto magnitude = static_cast<std::uint16_t>(pattern & 0x7FFF);
    lowest = HWY_MIN(lowest, static_cast<std::uint16_t>(magnitude - page_bins));
    highest = HWY_MAX(highest, magnitude);
  }
  return {static_cast<std::uint16_t>(lowest + page_bins), highest};
}

std::uint16_t* find_pages(const std::uint32_t* counters, std::uint32_t first, std::uint32_t end, std::uint16_t* pages) {
  const hn::CappedTag<std::uint32_t, 16> tag;
  for (; first < end; first += page_bins) {
    auto any = hn::Zero(tag);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < page_bins; i += hn::Lanes(tag)) any = hn::Or(any, hn::LoadU(tag, counters + first + i));
    if (!hn::AllTrue(tag, hn::Eq(any, hn::Zero(tag)))) *pages++ = static_cast<std::uint16_t>(first);
  }
  return pages;
}

PageSums take_page(std::uint32_t* HWY_RESTRICT counters, std::uint32_t* HWY_RESTRICT counts) {
  const hn::CappedTag<std::uint32_t, 16> tag;
  // The squares are summed in two parts, each of which fits in 32 bits.
  static constexpr auto factors = [] {
    std::array<Counters, 3> all{};
    for (std::uint32_t i = 0; i < page_bins; ++i)
      std::tie(all[0][i], all[1][i], all[2][i]) = std::tuple(i, i * i >> 3, i * i & 7);
    return all;
  }();
  auto count = hn::Zero(tag), first = count, high = count, low = count;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < page_bins; i += hn::Lanes(tag)) {
    const auto taken = hn::LoadU(tag, counters + i);
    hn::StoreU(hn::Zero(tag), tag, counters + i);
    hn::StoreU(hn::Add(taken, hn::LoadU(tag, counts + i)), tag, counts + i);
    count = hn::Add(count, taken);
    first = hn::Add(first, hn::Mul(taken, hn::LoadU(tag, &factors[0][i])));
    high = hn::Add(high, hn::Mul(taken, hn::LoadU(tag, &factors[1][i])));
    low = hn::Add(low, hn::Mul(taken, hn::LoadU(tag, &factors[2][i])));
  }
  return {hn::GetLane(hn::SumOfLanes(tag, count)), hn::GetLane(hn::SumOfLanes(tag, first)),
          8 * std::uint64_t{hn::GetLane(hn::SumOfLanes(tag, high))} + hn::GetLane(hn::SumOfLanes(tag, low))};
}

void add_counts(const Counters* HWY_RESTRICT pages, Counters* HWY_RESTRICT to) {
  const hn::CappedTag<std::uint32_t, 16> tag;
  for (std::size_t side = 0; side < 2; ++side) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < page_bins; i += hn::Lanes(tag))
      hn::StoreU(hn::Add(hn::LoadU(tag, &pages[side][i]), hn::LoadU(tag, &to[side][i])), tag, &to[side][i]);
  }
}

}  // namespace lens::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::stats {

HWY_EXPORT(measure_f32);
HWY_EXPORT(widen_range);
HWY_EXPORT(find_pages);
HWY_EXPORT(take_page);
HWY_EXPORT(add_counts);

F32Chunk measure_f32(const float* values, std::size_t count, std::uint16_t* patterns, SideJob job) {
  return HWY_DYNAMIC_DISPATCH(measure_f32)(values, count, patterns, job);
}

MagnitudeRange widen_range(MagnitudeRange range, std::span<const std::uint16_t> patterns) {
  return HWY_DYNAMIC_DISPATCH(widen_range)(range, patterns);
}

std::uint16_t* find_pages(const std::uint32_t* counters, std::uint32_t first, std::uint32_t end, std::uint16_t* pages) {
  return HWY_DYNAMIC_DISPATCH(find_pages)(counters, first, end, pages);
}

PageSums take_page(std::uint32_t* counters, std::uint32_t* counts) {
  return HWY_DYNAMIC_DISPATCH(take_page)(counters, counts);
}

void add_counts(const Counters* pages, Counters* to) { HWY_DYNAMIC_DISPATCH(add_counts)(pages, to); }

}  // namespace lens::stats
#endif
