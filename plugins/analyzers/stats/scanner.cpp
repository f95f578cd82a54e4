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

// For values in the range of a float.
Moments moments_of(const Histogram& histogram) {
  std::uint64_t count = 0;
  double total = 0;
  for (const Bin& bin : histogram) {
    count += bin.count;
    total += bin.value * static_cast<double>(bin.count);
  }
  const double mean = total / static_cast<double>(count);
  double squares = 0;
  for (const Bin& bin : histogram) squares += (bin.value - mean) * (bin.value - mean) * static_cast<double>(bin.count);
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

void Scanner::measure_then_count(std::span<const float> values, Distribution& slab) {
  alignas(64) std::array<std::uint16_t, Sieve::longest> rounded;
  std::size_t count = 0;
  for_each_chunk(values, [&](std::span<const float> chunk) {
    if (count + chunk.size() > rounded.size()) patterns_.add(std::span(rounded).first(std::exchange(count, 0)));
    count += measure(chunk, &rounded[count], {}, slab);
  });
  patterns_.add(std::span(rounded).first(count));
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
  patterns_.has_sieve() ? measure_then_count(values, slab) : measure_while_counting(values, slab);
}

void Scanner::add(std::span<const double> values, Distribution& slab) {
  for_each_chunk(values, [&](std::span<const double> chunk) { add_one_by_one(chunk, slab); });
}

Histogram Scanner::drain_patterns(lens_dtype dtype, Distribution& slab) {
  drained_.clear();
  patterns_.drain([&](std::uint16_t pattern, std::uint32_t count) {
    const float value = pattern_value(dtype, pattern);
    if (std::isfinite(value)) {
      drained_.push_back({value, count});
    } else {
      (std::isnan(value) ? slab.nan_count : slab.inf_count) += count;
    }
  });
  // Negative values come last by pattern: floats by rising magnitude, integers by falling.
  const auto negative =
      std::partition_point(drained_.begin(), drained_.end(), [](const Bin& bin) { return !std::signbit(bin.value); });
  if (traits(dtype).kind == Kind::floating) std::reverse(negative, drained_.end());
  Histogram ascending;
  ascending.reserve(drained_.size());
  ascending.insert(ascending.end(), negative, drained_.end());
  ascending.insert(ascending.end(), drained_.begin(), negative);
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
  slab.histogram = merged(slab.histogram, rounded_.histogram());
  rounded_.clear();
}

}  // namespace lens::stats
