#include "kernels.hpp"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "analyzers/slices/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::slices::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;

// `Shift` is that of `Values`. A vector holds one value in each lane, or two of 2 bytes.
template <class Word, int Shift>
class Adder {
 public:
  HWY_INLINE Adder(Values values, std::size_t length, ColumnSums columns)
      : data_(reinterpret_cast<const Word*>(values.data)), length_(length), columns_(columns) {}

  HWY_INLINE std::uint32_t add(std::size_t row_count, float* rows) {
    auto top = hn::Zero(Words());
    if constexpr (HWY_TARGET == HWY_SCALAR && is_paired) {
      add_tails(data_, 0, row_count, rows);
    } else {
      const auto zero = hn::Zero(Floats());
      std::size_t row = 0;
      // Several rows at a time share the load and the store of the columns' sums.
      for (; row + 4 <= row_count; row += 4) add_rows(data_ + row * length_, rows + row, top, zero, zero, zero, zero);
      for (; row < row_count; ++row) add_rows(data_ + row * length_, rows + row, top, zero);
    }
    if constexpr (is_paired) top = hn::Max(hn::ShiftRight<16>(top), hn::And(top, hn::Set(Words(), 0xFFFF)));
    return HWY_MAX(top_of_tails_, hn::GetLane(hn::MaxOfLanes(Words(), top)));
  }

 private:
  static constexpr bool is_paired = sizeof(Word) == 2;
  static constexpr std::uint32_t mask = static_cast<Word>(~Word{0}) >> 1;

  static HWY_INLINE auto load(const Word* at) {
    if constexpr (sizeof(Word) == 1) {
      return hn::And(hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<Word, Words>(), at)), hn::Set(Words(), mask));
    } else {
      const auto words = hn::BitCast(Words(), hn::LoadU(hn::Repartition<Word, Words>(), at));
      return hn::And(words, hn::Set(Words(), is_paired ? mask << 16 | mask : mask));
    }
  }

  static HWY_INLINE auto first_of(hn::Vec<Words> words) {
    if constexpr (is_paired && Shift < 16) words = hn::And(words, hn::Set(Words(), mask));
    return hn::BitCast(Floats(), hn::ShiftLeft<Shift>(words));
  }

  static HWY_INLINE auto second_of(hn::Vec<Words> words) {
    words = hn::And(words, hn::Set(Words(), mask << 16));
    if constexpr (Shift < 16) words = hn::ShiftRight<16 - Shift>(words);
    return hn::BitCast(Floats(), words);
  }

  static HWY_INLINE auto larger(hn::Vec<Words> a, hn::Vec<Words> b) {
    const hn::Repartition<std::conditional_t<is_paired, std::uint16_t, std::uint32_t>, Words> patterns;
    return hn::BitCast(Words(), hn::Max(hn::BitCast(patterns, a), hn::BitCast(patterns, b)));
  }

  static HWY_INLINE void add_words(hn::Vec<Words> words, bool is_first_row, hn::Vec<Floats>& row_sum,
                                   hn::Vec<Floats>& first_sum, hn::Vec<Floats>& second_sum, hn::Vec<Words>& largest) {
    largest = is_first_row ? words : larger(largest, words);
    auto both = first_of(words);
    first_sum = hn::Add(first_sum, both);
    if constexpr (is_paired) {
      second_sum = hn::Add(second_sum, second_of(words));
      both = hn::Add(both, second_of(words));
    }
    row_sum = hn::Add(row_sum, both);
  }

  // Adds one row for each of `sums`. They are no array, since SVE's vectors cannot be in one.
  template <class... Sums>
  HWY_INLINE void add_rows(const Word* data, float* HWY_RESTRICT rows, hn::Vec<Words>& top, Sums... sums) {
    const Floats floats;
    constexpr std::size_t per_lane = is_paired ? 2 : 1;
    const std::size_t length = length_;
    float* HWY_RESTRICT firsts = columns_.first;
    float* HWY_RESTRICT seconds = columns_.second;
    std::size_t i = 0;
    for (; i + per_lane * hn::Lanes(floats) <= length; i += per_lane * hn::Lanes(floats)) {
      auto first_sum = hn::LoadU(floats, firsts + i / per_lane);
      auto second_sum = is_paired ? hn::LoadU(floats, seconds + i / per_lane) : first_sum;
      auto largest = hn::Zero(Words());
      std::size_t row = 0;
      ((add_words(load(data + row * length + i), row == 0, sums, first_sum, second_sum, largest), ++row), ...);
      top = larger(top, largest);
      hn::StoreU(first_sum, floats, firsts + i / per_lane);
      if constexpr (is_paired) hn::StoreU(second_sum, floats, seconds + i / per_lane);
    }
    std::size_t row = 0;
    ((rows[row++] += hn::GetLane(hn::SumOfLanes(floats, sums))), ...);
    if (i < length) add_tails(data, i, sizeof...(sums), rows);
  }

  void add_tails(const Word* data, std::size_t first, std::size_t row_count, float* rows) {
    for (std::size_t row = 0; row < row_count; ++row) {
      float sum = 0;
      for (std::size_t i = first; i < length_; ++i) {
        Word word;
        hwy::CopyBytes<sizeof word>(data + row * length_ + i, &word);
        top_of_tails_ = HWY_MAX(top_of_tails_, word & mask);
        const auto magnitude = std::bit_cast<float>((word & mask) << Shift);
        sum += magnitude;
        (!is_paired ? columns_.first[i] : i % 2 == 0 ? columns_.first[i / 2] : columns_.second[i / 2]) += magnitude;
      }
      rows[row] += sum;
    }
  }

  const Word* data_;
  std::size_t length_;
  ColumnSums columns_;
  std::uint32_t top_of_tails_ = 0;
};

std::uint32_t add_magnitudes(Values values, std::size_t row_count, std::size_t row_length, float* rows,
                             ColumnSums columns) {
  switch (values.shift) {
    case 21: return Adder<std::uint8_t, 21>(values, row_length, columns).add(row_count, rows);
    case 20: return Adder<std::uint8_t, 20>(values, row_length, columns).add(row_count, rows);
    case 16: return Adder<std::uint16_t, 16>(values, row_length, columns).add(row_count, rows);
    case 13: return Adder<std::uint16_t, 13>(values, row_length, columns).add(row_count, rows);
    default: return Adder<std::uint32_t, 0>(values, row_length, columns).add(row_count, rows);
  }
}

}  // namespace lens::slices::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::slices {

HWY_EXPORT(add_magnitudes);

std::uint32_t add_magnitudes(Values values, std::size_t row_count, std::size_t row_length, float* rows,
                             ColumnSums columns) {
  return HWY_DYNAMIC_DISPATCH(add_magnitudes)(values, row_count, row_length, rows, columns);
}

}  // namespace lens::slices
#endif
