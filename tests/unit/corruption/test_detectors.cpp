#include <algorithm>
#include <lens/sdk/dtype.hpp>
#include <random>
#include <span>
#include <vector>

#include "analyzers/corruption/first_non_finite.hpp"
#include "analyzers/corruption/peak.hpp"
#include "unit/stats/support.hpp"

namespace {

using namespace lens::bit_patterns;
using namespace lens::corruption;

struct Places {
  std::optional<std::uint64_t> nan, non_finite, peak;
  bool operator==(const Places&) const = default;
};

template <class Stored>
double value_of(lens_dtype dtype, Stored stored) {
  if constexpr (sizeof(Stored) == 1) return lens::pattern_value(dtype, stored);
  if constexpr (sizeof(Stored) == 2) return decode_half(stored, dtype == LENS_F16 ? 10 : 7);
  return stored;
}

template <class Stored>
Places by_value(lens_dtype dtype, std::span<const Stored> stored) {
  Places places;
  double largest = -1;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const double magnitude = std::abs(value_of(dtype, stored[i]));
    if (std::isnan(magnitude) && !places.nan) places.nan = i;
    if (!std::isfinite(magnitude) && !places.non_finite) places.non_finite = i;
    if (std::isfinite(magnitude) && magnitude > largest) {
      largest = magnitude;
      places.peak = i;
    }
  }
  return places;
}

// Cuts the values into slabs of two blocks each.
template <class Stored>
Places by_pattern(lens_dtype dtype, std::span<const Stored> stored, std::size_t block_length) {
  FirstNonFinite first;
  Peak peak;
  for (std::size_t slab = 0; slab < stored.size(); slab += 2 * block_length) {
    FirstNonFinite slab_first;
    Peak slab_peak;
    for (std::size_t i = slab; i < std::min(slab + 2 * block_length, stored.size()); i += block_length) {
      const FloatBlock block(dtype, &stored[i], std::min(block_length, stored.size() - i), i);
      slab_first.update(block);
      slab_peak.update(block);
    }
    first.merge(slab_first);
    peak.merge(slab_peak);
  }
  return {first.nan_index, first.index, peak.index};
}

// Each pattern in turn, among zeros, at a moving position and alignment.
template <class Stored>
void check_every_pattern(lens_dtype dtype) {
  constexpr std::size_t length = 131;
  on_every_target([&] {
    std::vector<Stored> storage(length + 5);
    std::size_t wrong = 0;
    for (unsigned pattern = 0; pattern < 1U << 8 * sizeof(Stored); ++pattern) {
      const std::span<Stored> stored = std::span(storage).subspan(pattern % 5, length);
      const std::size_t position = 1 + pattern % (length - 1);
      stored[position] = static_cast<Stored>(pattern);
      const double magnitude = std::abs(value_of(dtype, stored[position]));
      Places expected;
      if (std::isnan(magnitude)) expected.nan = position;
      if (!std::isfinite(magnitude)) expected.non_finite = position;
      expected.peak = std::isfinite(magnitude) && magnitude > value_of(dtype, Stored{0}) ? position : 0;
      wrong += by_pattern<Stored>(dtype, stored, length) == expected ? 0 : 1;
      stored[position] = 0;
    }
    CHECK(wrong == 0);
  });
}

template <class Stored>
void check_mixtures(lens_dtype dtype, const std::vector<Stored>& choices) {
  std::mt19937 random(dtype);
  for (int round = 0; round < 60; ++round) {
    std::vector<Stored> stored(1 + random() % 500, choices[random() % choices.size()]);
    for (auto left = random() % 8; left > 0; --left)
      stored[random() % stored.size()] = choices[random() % choices.size()];
    const Places expected = by_value<Stored>(dtype, stored);
    const std::size_t block_length = 1 + random() % 200;
    on_every_target([&] { CHECK(by_pattern<Stored>(dtype, stored, block_length) == expected); });
  }
}

template <class Real>
std::vector<Real> landmarks() {
  using Limits = std::numeric_limits<Real>;
  std::vector<Real> values;
  for (const Real value : {Real{0}, Limits::denorm_min(), Real{1}, 1 + Limits::epsilon(), Limits::max(),
                           Limits::infinity(), Limits::quiet_NaN()}) {
    values.insert(values.end(), {value, -value});
  }
  return values;
}

constexpr lens_dtype byte_floats[] = {LENS_F8_E4M3, LENS_F8_E5M2, LENS_F8_E4M3FNUZ, LENS_F8_E5M2FNUZ, LENS_F8_E8M0};

TEST_CASE("every pattern of up to 16 bits is located, on every target") {
  check_every_pattern<std::uint16_t>(LENS_F16);
  check_every_pattern<std::uint16_t>(LENS_BF16);
  for (const lens_dtype dtype : byte_floats) check_every_pattern<std::uint8_t>(dtype);
}

TEST_CASE("the first of several is reported, however the tensor is cut") {
  check_mixtures(LENS_F32, landmarks<float>());
  check_mixtures(LENS_F64, landmarks<double>());
  for (const lens_dtype dtype : {LENS_F16, LENS_BF16}) {
    check_mixtures<std::uint16_t>(dtype, {0, 0x8000, 1, 0x3C00, 0xBC00, 0x7BFF, 0xFC00, 0x7F7F, 0x7F80, 0xFFFF});
  }
  for (const lens_dtype dtype : byte_floats) {
    check_mixtures<std::uint8_t>(dtype, {0, 0x80, 1, 0x81, 0x7B, 0x7C, 0x7E, 0x7F, 0xFE, 0xFF});
  }
}

}  // namespace
