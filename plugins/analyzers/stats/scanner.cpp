#include "scanner.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <lens/sdk/dtype.hpp>
#include <utility>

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

Histogram::Keys keys_for(lens_dtype dtype) {
  if (traits(dtype).kind != Kind::floating) return Histogram::Keys::whole;
  return dtype == LENS_F16 ? Histogram::Keys::f16 : Histogram::Keys::rounded;
}

// Whether the patterns of a page are finite, are not zero, and rise in equal steps as a page of the histogram does.
bool is_linear_page(lens_dtype dtype, std::uint16_t first) {
  const unsigned magnitude = first & 0x7FFFU;
  return magnitude > 0 && magnitude < (dtype == LENS_BF16 ? 0x7F80 : dtype == LENS_F16 ? 0x7C00 : 0);
}

}  // namespace

template <class Real>
void Scanner::add_one_by_one(std::span<const Real> values, Distribution& slab) {
  std::array<double, chunk_length> finite;
  std::size_t count = 0;
  for (const double value : values) {
    if (std::isfinite(value)) {
      finite[count++] = value;
      slab.histogram.add(value);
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
  const auto count = static_cast<double>(chunk.size());
  const double deviations = measured.squares - measured.sum * measured.sum / count;
  if (parts_.empty()) origin_ = chunk[0];
  parts_.push_back({count, (chunk[0] - origin_) * count + measured.sum, std::max(deviations, 0.0)});
  slab.add({}, measured.min, measured.max);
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

void Scanner::take_linear_page(lens_dtype dtype, std::uint16_t first, Histogram& histogram) {
  const double start = pattern_value(dtype, first);
  const double step = pattern_value(dtype, first + 1) - start;
  const std::size_t side = start < 0 ? 1 : 0;
  Histogram::Page& page = histogram.page_from(std::abs(start));

  const PageSums sums = take_page(patterns_.page_at(first), page.low[side].data());
  page.totals[side] += sums.count;
  const auto count = static_cast<double>(sums.count);
  const auto deviations = static_cast<double>(sums.count * sums.second - sums.first * sums.first);
  Part& part = parts_.emplace_back();  // In place, since a copy would wait for the stores of its fields.
  part.count = count;
  part.sum = start * count + step * static_cast<double>(sums.first);
  part.squared_deviations = step * step * deviations / count;
}

void Scanner::take_any_page(lens_dtype dtype, std::uint16_t first, Distribution& slab) {
  std::uint32_t* const counters = patterns_.page_at(first);
  for (std::uint16_t i = 0; i < page_bins; ++i) {
    const std::uint32_t count = std::exchange(counters[i], 0);
    if (count == 0) continue;
    const double value = pattern_value(dtype, first + i);
    if (std::isfinite(value)) {
      slab.histogram.add(value, count);
      parts_.push_back({static_cast<double>(count), value * count, 0});
    } else {
      (std::isnan(value) ? slab.nan_count : slab.inf_count) += count;
    }
  }
}

// The values are in the range of a float, so doubles hold their squares.
Moments Scanner::take_parts() {
  if (parts_.empty()) return {};
  double count = 0;
  double sum = 0;
  for (const Part& part : parts_) {
    count += part.count;
    sum += part.sum;
  }
  const double mean = sum / count;
  double squares = 0;
  for (const Part& part : parts_) {
    const double offset = part.sum / part.count - mean;
    squares += part.squared_deviations + offset * offset * part.count;
  }
  parts_.clear();
  return {static_cast<std::uint64_t>(count), static_cast<long double>(std::exchange(origin_, 0)) + mean, squares};
}

void Scanner::end_slab(lens_dtype dtype, Distribution& slab) {
  // Wider values were measured as they came, and counted as the nearest BF16.
  const bool is_exact = traits(dtype).bytes <= 2;
  const lens_dtype counted = is_exact ? dtype : lens_dtype{LENS_BF16};
  slab.moments.merge(take_parts());
  if (is_exact) slab.histogram = Histogram(keys_for(dtype));
  const std::span<const std::uint16_t> pages = patterns_.take_pages();
  slab.histogram.reserve(pages.size() / 2 + 4);
  for (const std::uint16_t first : pages)
    is_linear_page(counted, first) ? take_linear_page(counted, first, slab.histogram)
                                   : take_any_page(counted, first, slab);
  const Moments of_patterns = take_parts();
  if (!is_exact || of_patterns.count == 0) return;
  const auto [min, max] = slab.histogram.range();
  slab.add(of_patterns, min, max);
}

}  // namespace lens::stats
