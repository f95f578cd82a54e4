#include "accumulator.hpp"

#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // picks the widest vectors at run time
#endif

#include "elements.hpp"
#include "hints.hpp"

namespace lens::elementwise {
namespace {

// A packed type is decoded to F32, and still is not F32.
bool have_same_dtype(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.dtype_name() == b.dtype_name();
}

bool have_same_bytes(const Block& a, const Block& b) {
  const std::span<const char> x = a.raw<char>(), y = b.raw<char>();
  return x.data() == y.data() || std::memcmp(x.data(), y.data(), x.size()) == 0;
}

// Seeded with its place, so that the hashes of blocks can be added up in any grouping.
Hash hash_of(const Block& block) {
  const std::span<const char> bytes = block.raw<char>();
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), block.first_element());
  return {hash.low64, hash.high64};
}

void add_hash(Hash& total, const Hash& more) {
  total.low += more.low;
  total.high += more.high;
}

// A cast may truncate, or pass through both BF16 and F16, so it gets a whole step of each.
bool is_within_half_step(const Block& base, const Block& other) {
  Distances steps;
  steps.add(base, other, {.atol = 0x1p-24, .rtol = 0x1p-7 + 0x1p-10}, false);
  return steps.result.mismatch_count == 0;
}

}  // namespace

void Accumulator::add(const Block& base, const Block& other) {
  const Request request = decode_request(base.tensor().argument());
  const bool is_same_dtype = have_same_dtype(base.tensor(), other.tensor());
  const bool is_same = is_same_dtype && have_same_bytes(base, other);
  have_same_bits_ = have_same_bits_ && is_same;

  const std::uint64_t changed_before = distances_.result.changed_count;
  distances_.add(base, other, request, is_same);
  const bool has_changed = distances_.result.changed_count > changed_before;
  if (!is_same_dtype && has_changed) {
    is_other_rounded_ = is_other_rounded_ && is_rounded(base, other);
    is_base_rounded_ = is_base_rounded_ && is_rounded(other, base);
  }
  const bool is_known_to_be_within = !is_same_dtype && is_other_rounded_ && traits(other.dtype()).bytes >= 2;
  if (request.wants_rounding && has_changed && !is_known_to_be_within) {
    is_within_half_step_ = is_within_half_step_ && is_within_half_step(base, other);
  }
  if (request.peak_group > 0 && base.size() > 0 && !is_complex(base.dtype())) add_peaks(base, request.peak_group);
  if (request.wants_hash) {
    const Hash hash = hash_of(base);
    add_hash(base_hash_, hash);
    add_hash(other_hash_, is_same ? hash : hash_of(other));
  }
  if (request.wants_hints) samples_.add(base, other);
}

void Accumulator::add_peaks(const Block& base, std::uint64_t group) {
  const Operand values =
      fits_in_float(base.dtype()) ? as_floats(base) : Operand{base.doubles().data(), Operand::Type::f64};
  if (group <= base.tensor().row_length()) {
    peak_squares_ += sum_peak_squares(values, base.size(), group);
  } else {
    const Wide square = Wide(sum_peak_squares(values, base.size(), base.size())) / base.size();
    largest_peak_square_ = std::max(largest_peak_square_, square);
  }
}

void Accumulator::append(const Accumulator& next) {
  distances_.append(next.distances_);
  samples_.append(next.samples_);
  add_hash(base_hash_, next.base_hash_);
  add_hash(other_hash_, next.other_hash_);
  have_same_bits_ = have_same_bits_ && next.have_same_bits_;
  is_other_rounded_ = is_other_rounded_ && next.is_other_rounded_;
  is_base_rounded_ = is_base_rounded_ && next.is_base_rounded_;
  is_within_half_step_ = is_within_half_step_ && next.is_within_half_step_;
  peak_squares_ += next.peak_squares_;
  largest_peak_square_ = std::max(largest_peak_square_, next.largest_peak_square_);
}

Result Accumulator::result(const Tensor& base) const {
  const Request request = decode_request(base.argument());
  const bool is_same_dtype = have_same_dtype(base, base.other());
  Result result = distances_.result;
  result.is_identical = is_same_dtype && have_same_bits_;
  result.is_cast = !is_same_dtype && (is_other_rounded_ || is_base_rounded_);
  result.is_within_half_step = request.wants_rounding && is_within_half_step_;
  result.peak_squares = peak_squares_ + largest_peak_square_ * result.element_count;
  result.base.hash = base_hash_;
  result.other.hash = other_hash_;
  // Values below the tolerance match in any order.
  const bool differs_clearly = result.mismatch_count > 0 || result.sums.rel_l2() > 0.1;
  if (request.wants_hints && differs_clearly) result.hints = samples_.hints(base, request, result.sums);
  return result;
}

}  // namespace lens::elementwise
