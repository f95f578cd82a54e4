#include "scanner.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <lens/sdk/dtype.hpp>

namespace lens::stats {
namespace {

// Stays in the first-level cache. It also bounds how far a chunk's first value, which serves as its shift, can lie
// from its mean: sqrt(2048) standard deviations, which costs the variance 11 of its 53 bits at worst.
constexpr std::size_t chunk_length = 2048;

template <class Value, class Visit>
void for_each_chunk(std::span<const Value> values, Visit visit) {
  for (std::size_t i = 0; i < values.size(); i += chunk_length) {
    visit(values.subspan(i, std::min(chunk_length, values.size() - i)));
  }
}

// One instruction, which the conversion of an unsigned number is not.
double weight_of(const Bin& bin) { return static_cast<double>(static_cast<std::int64_t>(bin.count)); }

// For values in the range of a float.
Moments moments_of(const Histogram& histogram) {
  std::uint64_t count = 0;
  double total = 0;
  for (const Bin& bin : histogram) {
    count += bin.count;
    total += bin.value * weight_of(bin);
  }
  const double mean = total / static_cast<double>(count);
  double squares = 0;
  for (const Bin& bin : histogram) squares += (bin.value - mean) * (bin.value - mean) * weight_of(bin);
  return {count, mean, squares};
}

}  // namespace

template <class Real>
void Scanner::add_one_by_one(std::span<const Real> values, Distribution& slab) {
  std::array<double, chunk_length> finite;
  std::size_t count = 0;
  for (const double value : values) {
    if (std::isfinite(value)) {
      finite[count++] = value;
      rounded_.add(value);
    } else {
      ++(std::isnan(value) ? slab.nan_count : slab.inf_count);
    }
  }
  if (count == 0) return;

  const long double shift = finite[0];
  long double sum = 0;
  long double squares = 0;
  double min = finite[0];
  double max = finite[0];
  for (const double value : std::span(finite).first(count)) {
    sum += value - shift;
    squares += (value - shift) * (value - shift);
    min = std::min(min, value);
    max = std::max(max, value);
  }
  slab.add(Moments::from_sums(count, shift, sum, squares), min, max);
}

// Returns how many patterns it wrote: all, or none if it has counted the values itself.
std::size_t Scanner::measure(std::span<const float> chunk, std::uint16_t* rounded, SideJob job, Distribution& slab) {
  const F32Chunk measured = measure_f32(chunk.data(), chunk.size(), rounded, job);
  if (!measured.is_ordinary) {
    add_one_by_one(chunk, slab);
    return 0;
  }
  slab.add(Moments::from_sums(chunk.size(), chunk[0], measured.sum, measured.squares), measured.min, measured.max);
  return chunk.size();
}

// A share of the patterns is counted during the measuring, and the rest is left to AVX-512.
void Scanner::measure_then_count(std::span<const float> values, Distribution& slab) {
  constexpr std::size_t share = chunk_length / SideJob::light_ratio;
  alignas(64) std::array<std::uint16_t, Avx512Counter::longest> rounded;
  std::uint16_t* first = rounded.data();  // that is not counted yet
  std::uint16_t* end = first;
  for_each_chunk(values, [&](std::span<const float> chunk) {
    if (std::ssize(chunk) > rounded.end() - end) {
      patterns_.add(std::span(first, end));
      first = end = rounded.data();
    }
    const bool has_share = chunk.size() == chunk_length && end - first >= std::ptrdiff_t{share};
    const SideJob job{first, has_share ? patterns_.table_for({first, share}) : nullptr, true};
    if (job.counters != nullptr) first += share;
    end += measure(chunk, end, job, slab);
  });
  patterns_.add(std::span(first, end));
}

// Each chunk's patterns are counted while the next is measured.
void Scanner::measure_while_counting(std::span<const float> values, Distribution& slab) {
  alignas(64) std::array<std::array<std::uint16_t, chunk_length>, 2> buffers;
  std::span<const std::uint16_t> uncounted;
  for_each_chunk(values, [&](std::span<const float> chunk) {
    std::uint16_t* rounded = buffers[uncounted.data() == buffers[0].data() ? 1 : 0].data();
    const SideJob job{uncounted.data(), uncounted.size() == chunk.size() ? patterns_.table_for(uncounted) : nullptr};
    if (job.counters == nullptr) patterns_.add(uncounted);
    uncounted = {rounded, measure(chunk, rounded, job, slab)};
  });
  patterns_.add(uncounted);
}

void Scanner::add(std::span<const float> values, Distribution& slab) {
  patterns_.has_avx512() ? measure_then_count(values, slab) : measure_while_counting(values, slab);
}

void Scanner::add(std::span<const double> values, Distribution& slab) {
  for_each_chunk(values, [&](std::span<const double> chunk) { add_one_by_one(chunk, slab); });
}

template <class Decode>
std::span<Bin> Scanner::drain_finite(Distribution& slab, Decode value_of) {
  Bin* end = drained_.get();
  patterns_.drain([&](std::uint16_t pattern, std::uint32_t count) {
    const float value = value_of(pattern);
    if (std::isfinite(value)) {
      *end++ = {value, count};
    } else {
      (std::isnan(value) ? slab.nan_count : slab.inf_count) += count;
    }
  });
  return {drained_.get(), end};
}

Histogram Scanner::drain_patterns(lens_dtype dtype, Distribution& slab) {
  const std::span<Bin> bins = dtype == LENS_BF16
                                  ? drain_finite(slab, [](auto bits) { return bf16_to_float(bits); })
                                  : drain_finite(slab, [=](auto bits) { return pattern_value(dtype, bits); });
  // Negative values come last by pattern: floats by rising magnitude, integers by falling.
  const auto negative =
      std::partition_point(bins.begin(), bins.end(), [](const Bin& bin) { return !std::signbit(bin.value); });
  if (traits(dtype).kind == Kind::floating) std::reverse(negative, bins.end());
  Histogram ascending;
  ascending.reserve(bins.size());
  ascending.insert(ascending.end(), negative, bins.end());
  ascending.insert(ascending.end(), bins.begin(), negative);
  return ascending;
}

void Scanner::end_slab(lens_dtype dtype, Distribution& slab) {
  if (traits(dtype).bytes <= 2) {
    slab.histogram = drain_patterns(dtype, slab);
    if (slab.histogram.empty()) return;
    slab.add(moments_of(slab.histogram), slab.histogram.front().value, slab.histogram.back().value);
    return;
  }
  slab.histogram = drain_patterns(LENS_BF16, slab);
  if (rounded_.empty()) return;
  slab.add_bins(rounded_.histogram());
  rounded_.clear();
}

}  // namespace lens::stats
