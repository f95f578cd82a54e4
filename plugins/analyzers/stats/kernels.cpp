#include "kernels.hpp"

#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "analyzers/stats/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::stats::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Doubles, class Vector>
HWY_INLINE void accumulate(Doubles doubles, const float* values, double shift, Vector& sum, Vector& squares) {
  const auto value = hn::PromoteTo(doubles, hn::LoadU(hn::Rebind<float, Doubles>(), values));
  const auto deviation = hn::Sub(value, hn::Set(doubles, shift));
  sum = hn::Add(sum, deviation);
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
    accumulate(doubles, values + i, shift, sum0, squares0);
    accumulate(doubles, values + i + lanes, shift, sum1, squares1);
    accumulate(doubles, values + i + 2 * lanes, shift, sum2, squares2);
    accumulate(doubles, values + i + 3 * lanes, shift, sum3, squares3);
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

void mark_occupied(const std::uint32_t* counters, std::size_t word_count, std::uint64_t* words) {
  const hn::CappedTag<std::uint32_t, 64> tag;
  const std::size_t lanes = hn::Lanes(tag);
  for (std::size_t word = 0; word < word_count; ++word, counters += 64) {
    auto any = hn::Zero(tag);
    for (std::size_t i = 0; i < 64; i += lanes) any = hn::Or(any, hn::LoadU(tag, counters + i));
    if (hn::AllTrue(tag, hn::Eq(any, hn::Zero(tag)))) continue;
    for (std::size_t i = 0; i < 64; i += lanes) {
      std::uint64_t bits = 0;
      const auto occupied = hn::Ne(hn::LoadU(tag, counters + i), hn::Zero(tag));
      hn::StoreMaskBits(tag, occupied, reinterpret_cast<std::uint8_t*>(&bits));
      words[word] |= bits << i;
    }
  }
}

}  // namespace lens::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::stats {

HWY_EXPORT(measure_f32);
HWY_EXPORT(mark_occupied);

F32Chunk measure_f32(const float* values, std::size_t count, std::uint16_t* patterns, SideJob job) {
  return HWY_DYNAMIC_DISPATCH(measure_f32)(values, count, patterns, job);
}

void mark_occupied(const std::uint32_t* counters, std::size_t word_count, std::uint64_t* words) {
  HWY_DYNAMIC_DISPATCH(mark_occupied)(counters, word_count, words);
}

}  // namespace lens::stats
#endif
