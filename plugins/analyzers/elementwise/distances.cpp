#include "distances.hpp"

#include <algorithm>
#include <complex>

#include "elements.hpp"

namespace lens::elementwise {
namespace {

// Long enough to pay for summing the lanes, and short enough to be searched again in the nearest cache.
constexpr std::size_t chunk_elements = 4096;

using Complex = std::complex<double>;

template <class Number>
bool is_finite(Number value) {
  return std::isfinite(std::real(value)) && std::isfinite(std::imag(value));
}

template <class Number>
bool is_nan(Number value) {
  return std::isnan(std::real(value)) || std::isnan(std::imag(value));
}

Wide widen(Wide value) { return value; }
std::complex<Wide> widen(Complex value) { return {value.real(), value.imag()}; }
Wide dot(Wide a, Wide b) { return a * b; }
Wide dot(std::complex<Wide> a, std::complex<Wide> b) { return a.real() * b.real() + a.imag() * b.imag(); }

// Whether nothing overflowed or was not finite, and no square of an F64 that counts was lost to underflow.
bool is_trustworthy(const ChunkSums& sums, Operand::Type type) {
  if (!std::isfinite(sums.base_squares + sums.other_squares + sums.difference_squares)) return false;
  if (type != Operand::Type::f64) return true;
  constexpr double tiny = 1e-250;
  return std::min(sums.base_squares, sums.other_squares) > tiny &&
         (sums.changed_count == 0 || sums.difference_squares > tiny);
}

// One pair of blocks on its way into the totals.
class BlockPair {
 public:
  BlockPair(Distances& totals, const Block& base, const Block& other, Tolerance tolerance)
      : totals_(totals), result_(totals.result), base_(base), other_(other), tolerance_(tolerance) {}

  void add_chunks(Operand base, Operand other, bool have_same_bits) {
    for (std::size_t begin = 0; begin < base_.size(); begin += chunk_elements) {
      const std::size_t end = std::min(begin + chunk_elements, base_.size());
      ChunkSums sums;
      if (have_same_bits) {
        sums.base_squares = sums.other_squares = sums.product = sum_squares(base, begin, end);
      } else {
        sums = compare_chunk(base, other, begin, end, tolerance_);
      }
      if (is_trustworthy(sums, base.type)) {
        add_sums(sums, end - begin);
        locate_mismatches(sums, base, other, begin, end);
      } else {
        const std::span<const double> a = base_.doubles(), b = other_.doubles();
        for (std::size_t i = begin; i < end; ++i) add_pair(i, a[i], b[i]);
      }
    }
  }

  void add_wide_integers() {
    for (std::size_t i = 0; i < base_.size(); ++i) add_pair(i, value_at(base_, i).real, value_at(other_, i).real);
  }

  void add_complex() {
    const auto complex = [](const Value& value) { return Complex(static_cast<double>(value.real), value.imaginary); };
    for (std::size_t i = 0; i < base_.size(); ++i)
      add_pair(i, complex(value_at(base_, i)), complex(value_at(other_, i)));
  }

 private:
  void add_sums(const ChunkSums& sums, std::size_t count) {
    result_.sums +=
        {count, sums.base_squares, sums.other_squares, sums.product, sums.difference, sums.difference_squares};
    result_.max_abs_diff = std::max<Wide>(result_.max_abs_diff, sums.max_abs_diff);
    result_.mismatch_count += sums.mismatch_count;
    result_.changed_count += sums.changed_count;
  }

  void locate_mismatches(const ChunkSums& sums, Operand base, Operand other, std::size_t begin, std::size_t end) {
    if (sums.max_mismatch <= totals_.worst_distance) return;
    if (result_.first.index == unknown)
      result_.first = mismatch_at(find_mismatch(base, other, begin, end, tolerance_, 0));
    result_.worst = mismatch_at(find_mismatch(base, other, begin, end, tolerance_, sums.max_mismatch));
    totals_.worst_distance = sums.max_mismatch;
  }

  template <class Number>
  void add_pair(std::size_t i, Number a, Number b) {
    if (!is_finite(a) || !is_finite(b)) return add_non_finite(i, is_nan(a), is_nan(b), a == b);
    const auto x = widen(a), y = widen(b), difference = y - x;
    result_.sums += {1, dot(x, x), dot(y, y), dot(x, y), std::real(difference), dot(difference, difference)};
    if (a == b) return;
    const auto rounded = std::abs(b - a);
    const Wide distance = std::isfinite(rounded) ? rounded : std::abs(difference);
    ++result_.changed_count;
    result_.max_abs_diff = std::max(result_.max_abs_diff, distance);
    if (rounded > tolerance_.atol + tolerance_.rtol * std::abs(b)) add_mismatch(i, distance);
  }

  void add_non_finite(std::size_t i, bool is_base_nan, bool is_other_nan, bool are_equal) {
    if (are_equal) return;
    if (is_base_nan && result_.base.nan_count++ == 0) result_.base.first_nan = base_.first_element() + i;
    if (is_other_nan && result_.other.nan_count++ == 0) result_.other.first_nan = base_.first_element() + i;
    if (!is_base_nan || !is_other_nan) ++result_.changed_count;
    add_mismatch(i, std::numeric_limits<Wide>::max());  // not infinity, on which x87 arithmetic stalls
  }

  void add_mismatch(std::size_t i, Wide distance) {
    if (result_.mismatch_count++ == 0) result_.first = mismatch_at(i);
    if (distance <= totals_.worst_distance) return;
    result_.worst = mismatch_at(i);
    totals_.worst_distance = distance;
  }

  [[nodiscard]] Mismatch mismatch_at(std::size_t i) const {
    return {base_.first_element() + i, value_at(base_, i), value_at(other_, i)};
  }

  Distances& totals_;
  Result& result_;
  const Block& base_;
  const Block& other_;
  Tolerance tolerance_;
};

bool is_wide_integer(lens_dtype dtype) { return is_integer(dtype) && traits(dtype).bytes == 8; }

void add_nans(Side& side, const Side& next) {
  side.nan_count += next.nan_count;
  side.first_nan = std::min(side.first_nan, next.first_nan);
}

}  // namespace

void Distances::add(const Block& base, const Block& other, const Request& request, bool have_same_bits) {
  const bool has_integers = is_integer(base.dtype()) || is_integer(other.dtype());
  BlockPair pair(*this, base, other, has_integers ? Tolerance{0, 0} : Tolerance{request.atol, request.rtol});
  if (is_complex(base.dtype()) || is_complex(other.dtype())) {
    pair.add_complex();
  } else if (is_wide_integer(base.dtype()) || is_wide_integer(other.dtype())) {
    pair.add_wide_integers();
  } else if (fits_in_float(base.dtype()) && fits_in_float(other.dtype())) {
    const Operand floats = as_floats(base);
    pair.add_chunks(floats, have_same_bits ? floats : as_floats(other), have_same_bits);
  } else {
    pair.add_chunks({base.doubles().data(), Operand::Type::f64}, {other.doubles().data(), Operand::Type::f64},
                    have_same_bits);
  }
  result.element_count += base.size();
}

void Distances::append(const Distances& next) {
  result.sums += next.result.sums;
  result.max_abs_diff = std::max(result.max_abs_diff, next.result.max_abs_diff);
  result.element_count += next.result.element_count;
  result.mismatch_count += next.result.mismatch_count;
  result.changed_count += next.result.changed_count;
  add_nans(result.base, next.result.base);
  add_nans(result.other, next.result.other);
  if (result.first.index == unknown) result.first = next.result.first;
  if (next.worst_distance > worst_distance) {
    result.worst = next.result.worst;
    worst_distance = next.worst_distance;
  }
}

}  // namespace lens::elementwise
