#include "replay_kernels.hpp"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "commands/diff/replay_kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::diff::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Many = hn::ScalableTag<float>;
using One = hn::CappedTag<float, 1>;

// Four rows share each load of the right matrix. Rows past the last repeat it.
template <class Tag>
HWY_INLINE std::size_t multiply_rows(Tag tag, const Product& p, std::size_t row, std::size_t column, float* out) {
  const std::size_t row1 = std::min(row + 1, p.rows - 1);
  const std::size_t row2 = std::min(row + 2, p.rows - 1);
  const std::size_t row3 = std::min(row + 3, p.rows - 1);
  for (; column + hn::Lanes(tag) <= p.columns; column += hn::Lanes(tag)) {
    auto sum0 = hn::Zero(tag), sum1 = sum0, sum2 = sum0, sum3 = sum0;
    for (std::size_t k = 0; k < p.rank; ++k) {
      const auto right = hn::LoadU(tag, p.right + k * p.right_stride + column);
      sum0 = hn::MulAdd(hn::Set(tag, p.left[row * p.rank + k]), right, sum0);
      sum1 = hn::MulAdd(hn::Set(tag, p.left[row1 * p.rank + k]), right, sum1);
      sum2 = hn::MulAdd(hn::Set(tag, p.left[row2 * p.rank + k]), right, sum2);
      sum3 = hn::MulAdd(hn::Set(tag, p.left[row3 * p.rank + k]), right, sum3);
    }
    hn::StoreU(sum0, tag, out + row * p.columns + column);
    hn::StoreU(sum1, tag, out + row1 * p.columns + column);
    hn::StoreU(sum2, tag, out + row2 * p.columns + column);
    hn::StoreU(sum3, tag, out + row3 * p.columns + column);
  }
  return column;
}

void multiply(const Product& product, float* out) {
  for (std::size_t row = 0; row < product.rows; row += 4)
    multiply_rows(One(), product, row, multiply_rows(Many(), product, row, 0, out), out);
}

template <class Tag>
HWY_INLINE std::size_t check_from(Tag tag, std::size_t i, const RowPiece& piece, const Allowance& allowed,
                                  float* expected, float* misses, PieceSums& sums) {
  const hn::RebindToUnsigned<Tag> bits;
  const auto all = [tag](float value) HWY_ATTR { return hn::Set(tag, value); };
  const auto infinity = all(std::numeric_limits<float>::infinity());
  auto count = hn::Zero(tag), expected_squares = count, merged_squares = count, product = count;
  auto difference_squares = count, change_squares = count, kept_change = count;
  auto largest = count, mismatches = count, largest_miss = count;
  for (; i + hn::Lanes(tag) <= piece.count; i += hn::Lanes(tag)) {
    const auto base = hn::LoadU(tag, piece.base + i), merged = hn::LoadU(tag, piece.merged + i);
    const auto update = hn::LoadU(tag, piece.update + i);
    const auto gain = piece.column_gains != nullptr ? hn::LoadU(tag, piece.column_gains + i) : all(piece.row_gain);
    const auto wanted = hn::Mul(hn::Add(base, update), gain);
    const auto difference = hn::Abs(hn::Sub(merged, wanted));
    const auto is_finite = hn::Lt(difference, infinity);

    const auto fine = hn::And(hn::BitCast(bits, merged), hn::Set(bits, allowed.fine_bits));
    const auto is_coarse = hn::RebindMask(tag, hn::Eq(fine, hn::Zero(bits)));
    const auto step = hn::IfThenElse(is_coarse, all(allowed.coarse_step), all(allowed.step));
    // Infinity's bits are those of the exponent.
    const auto power = hn::And(hn::Max(hn::Abs(wanted), hn::Abs(merged)), infinity);
    auto inner = hn::Mul(all(allowed.earlier_step), hn::Max(power, hn::And(base, infinity)));
    inner = hn::MulAdd(hn::Add(step, all(allowed.of_update)), hn::Abs(update), inner);
    inner = hn::MulAdd(all(allowed.of_factors * piece.row_bound), hn::LoadU(tag, piece.column_bounds + i), inner);
    auto limit = hn::MulAdd(hn::Abs(gain), inner, all(allowed.absolute));
    limit = hn::MulAdd(step, power, hn::MulAdd(all(allowed.of_result), hn::Abs(wanted), limit));

    const auto matches = hn::Or(hn::And(is_finite, hn::Le(difference, limit)), hn::Eq(merged, wanted));
    const auto miss = hn::IfThenZeroElse(matches, hn::IfThenElse(is_finite, difference, infinity));
    hn::StoreU(wanted, tag, expected + i);
    hn::StoreU(miss, tag, misses + i);
    mismatches = hn::Add(mismatches, hn::IfThenZeroElse(matches, all(1)));
    largest_miss = hn::Max(largest_miss, miss);

    const auto e = hn::IfThenElseZero(is_finite, wanted), m = hn::IfThenElseZero(is_finite, merged);
    const auto b = hn::IfThenElseZero(is_finite, base), d = hn::IfThenElseZero(is_finite, difference);
    // The sum of the base and a small update has lost that already.
    const auto change = hn::IfThenElseZero(is_finite, hn::MulAdd(base, hn::Sub(gain, all(1)), hn::Mul(gain, update)));
    count = hn::Add(count, hn::IfThenElseZero(is_finite, all(1)));
    expected_squares = hn::MulAdd(e, e, expected_squares);
    merged_squares = hn::MulAdd(m, m, merged_squares);
    product = hn::MulAdd(e, m, product);
    difference_squares = hn::MulAdd(d, d, difference_squares);
    change_squares = hn::MulAdd(change, change, change_squares);
    kept_change = hn::MulAdd(change, hn::Sub(m, b), kept_change);
    largest = hn::Max(largest, d);
  }
  const auto total = [tag](auto lanes) HWY_ATTR { return hn::GetLane(hn::SumOfLanes(tag, lanes)); };
  sums.count += total(count);
  sums.expected_squares += total(expected_squares);
  sums.merged_squares += total(merged_squares);
  sums.product += total(product);
  sums.difference_squares += total(difference_squares);
  sums.change_squares += total(change_squares);
  sums.kept_change += total(kept_change);
  sums.mismatch_count += total(mismatches);
  sums.largest_difference = std::max(sums.largest_difference, hn::GetLane(hn::MaxOfLanes(tag, largest)));
  sums.largest_miss = std::max(sums.largest_miss, hn::GetLane(hn::MaxOfLanes(tag, largest_miss)));
  return i;
}

PieceSums check_piece(const RowPiece& piece, const Allowance& allowance, float* expected, float* misses) {
  PieceSums sums{};
  const std::size_t done = check_from(Many(), 0, piece, allowance, expected, misses, sums);
  check_from(One(), done, piece, allowance, expected, misses, sums);
  return sums;
}

}  // namespace lens::diff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::diff {

HWY_EXPORT(multiply);
HWY_EXPORT(check_piece);

void multiply(const Product& product, float* out) { HWY_DYNAMIC_DISPATCH(multiply)(product, out); }

PieceSums check_piece(const RowPiece& piece, const Allowance& allowance, float* expected, float* misses) {
  return HWY_DYNAMIC_DISPATCH(check_piece)(piece, allowance, expected, misses);
}

}  // namespace lens::diff
#endif
