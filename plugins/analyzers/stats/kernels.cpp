#include "kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "analyzers/stats/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::stats::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// `count` is at least one vector. The last vector overlaps the one before it, which changes no result.
template <class Floats>
F32Range round_vectors(Floats floats, const float* values, std::size_t count, std::uint16_t* patterns) {
  constexpr std::uint32_t smallest_normal = 0x00800000;
  constexpr std::uint32_t rounds_to_infinity = 0x7F7F8000;
  const hn::RebindToUnsigned<Floats> words;
  const hn::RebindToSigned<Floats> integers;
  const hn::Rebind<std::uint16_t, Floats> halves;
  const std::size_t lanes = hn::Lanes(floats);

  auto min = hn::Set(floats, values[0]);
  auto max = min;
  auto largest = hn::Zero(words);
  auto below_smallest = hn::Set(words, ~0U);  // one less than the magnitude, so that zero wraps out of the way
  for (std::size_t next = 0; next < count; next += lanes) {
    const std::size_t i = HWY_MIN(next, count - lanes);
    const auto value = hn::LoadU(floats, values + i);
    const auto bits = hn::BitCast(words, value);
    const auto magnitude = hn::And(bits, hn::Set(words, 0x7FFFFFFFU));
    min = hn::Min(min, value);
    max = hn::Max(max, value);
    largest = hn::Max(largest, magnitude);
    below_smallest = hn::Min(below_smallest, hn::Sub(magnitude, hn::Set(words, 1U)));
    const auto rounded = hn::ShiftRight<16>(hn::Add(bits, hn::Set(words, 0x8000U)));
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(integers, rounded)), halves, patterns + i);
  }
  return {hn::GetLane(hn::MinOfLanes(floats, min)), hn::GetLane(hn::MaxOfLanes(floats, max)),
          hn::GetLane(hn::MaxOfLanes(words, largest)) < rounds_to_infinity &&
              hn::GetLane(hn::MinOfLanes(words, below_smallest)) >= smallest_normal - 1};
}

F32Range round_to_bf16(const float* values, std::size_t count, std::uint16_t* patterns) {
  const hn::ScalableTag<float> floats;
  if (count >= hn::Lanes(floats)) return round_vectors(floats, values, count, patterns);
  return round_vectors(hn::CappedTag<float, 1>(), values, count, patterns);
}

template <class Doubles, class Vector>
HWY_INLINE void accumulate(Doubles doubles, const float* values, double shift, Vector& sum, Vector& squares) {
  const auto value = hn::PromoteTo(doubles, hn::LoadU(hn::Rebind<float, Doubles>(), values));
  const auto deviation = hn::Sub(value, hn::Set(doubles, shift));
  sum = hn::Add(sum, deviation);
  squares = hn::MulAdd(deviation, deviation, squares);
}

ShiftedSums shifted_sums(const float* values, std::size_t count, double shift) {
  const hn::ScalableTag<double> doubles;
  const std::size_t lanes = hn::Lanes(doubles);
  // Four chains of additions hide each other's latency.
  auto sum0 = hn::Zero(doubles), sum1 = sum0, sum2 = sum0, sum3 = sum0;
  auto squares0 = sum0, squares1 = sum0, squares2 = sum0, squares3 = sum0;
  std::size_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    accumulate(doubles, values + i, shift, sum0, squares0);
    accumulate(doubles, values + i + lanes, shift, sum1, squares1);
    accumulate(doubles, values + i + 2 * lanes, shift, sum2, squares2);
    accumulate(doubles, values + i + 3 * lanes, shift, sum3, squares3);
  }
  const auto sum = hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3));
  const auto squares = hn::Add(hn::Add(squares0, squares1), hn::Add(squares2, squares3));
  ShiftedSums sums{hn::GetLane(hn::SumOfLanes(doubles, sum)), hn::GetLane(hn::SumOfLanes(doubles, squares))};
  for (; i < count; ++i) {
    const double deviation = values[i] - shift;
    sums.sum += deviation;
    sums.squares += deviation * deviation;
  }
  return sums;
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

HWY_EXPORT(round_to_bf16);
HWY_EXPORT(shifted_sums);
HWY_EXPORT(mark_occupied);

F32Range round_to_bf16(const float* values, std::size_t count, std::uint16_t* patterns) {
  return HWY_DYNAMIC_DISPATCH(round_to_bf16)(values, count, patterns);
}

ShiftedSums shifted_sums(const float* values, std::size_t count, double shift) {
  return HWY_DYNAMIC_DISPATCH(shifted_sums)(values, count, shift);
}

void mark_occupied(const std::uint32_t* counters, std::size_t word_count, std::uint64_t* words) {
  HWY_DYNAMIC_DISPATCH(mark_occupied)(counters, word_count, words);
}

}  // namespace lens::stats
#endif
