#include <lens/abi/analyzer.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "analyzers/stats/scanner.hpp"
#include "analyzers/stats/tail.hpp"
#include "support.hpp"

namespace {

using namespace lens::stats;

constexpr double rounding = 1.0 / 256;

template <class Value>
Distribution scan(lens_dtype dtype, std::span<const Value> values, std::size_t block_length = 65536) {
  // Shared, so that whatever one slab leaves behind spoils the next.
  static Scanner with_avx512;
  static Scanner without_avx512(nullptr);
  Scanner& scanner = (hwy::SupportedTargets() & HWY_AVX3) != 0 ? with_avx512 : without_avx512;
  Distribution slab;
  for (std::size_t i = 0; i < values.size(); i += block_length) {
    const auto block = values.subspan(i, std::min(block_length, values.size() - i));
    if constexpr (sizeof(Value) <= 2) {
      scanner.add(block);
    } else {
      scanner.add(block, slab);
    }
  }
  scanner.end_slab(dtype, slab);
  return slab;
}

// The answers by the textbook: sort, and take two passes.
class Expected {
 public:
  template <class Values>
  explicit Expected(const Values& values) {
    for (const double value : values) {
      nans_ += std::isnan(value) ? 1 : 0;
      infinities_ += std::isinf(value) ? 1 : 0;
      zeros_ += value == 0 ? 1 : 0;
      if (std::isfinite(value)) sorted_.push_back(value);
    }
    std::sort(sorted_.begin(), sorted_.end());
    for (const double value : sorted_) mean_ += value;
    mean_ /= sorted_.size();
    for (const double value : sorted_) variance_ += (value - mean_) * (value - mean_) / sorted_.size();
  }

  void check(const Distribution& got, double tolerance) const {
    CHECK(got.nan_count == nans_);
    CHECK(got.inf_count == infinities_);
    CHECK(got.zero_count() == zeros_);
    REQUIRE(got.moments.count == sorted_.size());
    if (sorted_.empty()) return;
    CHECK(got.min == sorted_.front());
    CHECK(got.max == sorted_.back());
    CHECK(std::abs(got.moments.mean - mean_) <= 1e-9L * std::sqrt(variance_) + 1e-15L * std::abs(mean_));
    CHECK(std::abs(got.moments.variance() - variance_) <= 1e-9L * variance_);

    std::size_t rank = 0;
    std::size_t misplaced = 0;
    for (const Bin& bin : got.histogram.bins()) {
      for (std::uint64_t i = 0; i < bin.count; ++i) {
        const double value = sorted_.at(rank++);
        misplaced += std::abs(bin.value - value) <= tolerance * std::abs(value) ? 0 : 1;
      }
    }
    CHECK(rank == sorted_.size());
    CHECK(misplaced == 0);
  }

 private:
  std::vector<double> sorted_;
  std::uint64_t nans_ = 0, infinities_ = 0, zeros_ = 0;
  long double mean_ = 0, variance_ = 0;
};

template <class Real>
std::vector<Real> normal(std::size_t count, double mean, double deviation) {
  std::mt19937 random(count);
  std::normal_distribution<double> draw(mean, deviation);
  std::vector<Real> values(count);
  for (Real& value : values) value = static_cast<Real>(draw(random));
  return values;
}

template <class Real>
void check_reals(std::span<const Real> values, double tolerance = rounding) {
  const Expected expected(values);
  on_every_target([&] { expected.check(scan(sizeof(Real) == 4 ? LENS_F32 : LENS_F64, values, 4099), tolerance); });
}

TEST_CASE("every F16 and BF16 pattern is counted as its value, on every target") {
  std::vector<std::uint16_t> storage(65536 + 3);
  std::iota(storage.begin(), storage.end(), 0);
  std::shuffle(storage.begin(), storage.end(), std::mt19937(1));
  for (const lens_dtype dtype : {LENS_F16, LENS_BF16}) {
    for (const std::size_t length : {1, 255, 8193, 65539}) {
      const auto patterns = std::span<const std::uint16_t>(storage).last(length);
      std::vector<double> values;
      for (const unsigned pattern : patterns) values.push_back(decode_half(pattern, dtype == LENS_F16 ? 10 : 7));
      const Expected expected(values);
      on_every_target([&] {
        for (const std::size_t block_length : {77, 5001, 65536}) expected.check(scan(dtype, patterns, block_length), 0);
      });
    }
  }
}

TEST_CASE("every BF16 value is exact as an F32, on every target") {
  std::vector<float> values;
  for (unsigned pattern = 0; pattern < 65536; ++pattern) values.push_back(static_cast<float>(decode_half(pattern, 7)));
  check_reals<float>(values, 0);
}

TEST_CASE("F32 of any length and alignment") {
  const std::vector<float> values = normal<float>(140, 0.5, 2);
  for (std::size_t length = 1; length < 132; ++length) check_reals(std::span(values).subspan(length % 7, length));
}

TEST_CASE("one unusual F32 is noticed wherever it lies") {
  using Limits = std::numeric_limits<float>;
  for (const float unusual : {Limits::quiet_NaN(), -Limits::infinity(), Limits::lowest(), Limits::denorm_min(),
                              std::bit_cast<float>(0x7F7F8000U), std::bit_cast<float>(0xFFFFFFFFU), -0.0F}) {
    for (std::size_t position = 0; position < 37; ++position) {
      std::vector<float> values = normal<float>(37, 0, 1);
      values[position] = unusual;
      check_reals<float>(values);
    }
  }
}

TEST_CASE("extremes of size and offset keep their accuracy") {
  check_reals<float>(normal<float>(9001, 1e4, 1e-3));
  check_reals<float>(normal<float>(3001, 0, 1e-42));
  check_reals<float>(normal<float>(3001, 0, 1e37));
  for (const double deviation : {1e-321, 1e-308, 1e-300, 1.0, 1e300}) {
    check_reals<double>(normal<double>(2500, 0, deviation), deviation < 1e-310 ? 2 * rounding : rounding);
  }
  check_reals<double>(std::vector{std::numeric_limits<double>::max(), std::numeric_limits<double>::lowest(), 0.0});
}

TEST_CASE("one F32 that is an ulp off gives the exact variance") {
  std::vector<float> values(140'000, 1.0F);
  values.back() += 0x1p-23F;
  const double variance = 0x1p-46 * 139'999 / 140'000 / 140'000;
  CHECK(std::abs(scan<float>(LENS_F32, values).moments.variance() / variance - 1) < 1e-12);
}

TEST_CASE("long blocks of F32 are counted whole, also around a chunk that is unusual") {
  std::vector<float> values = normal<float>(140'001, 0, 0.02);
  values[40'000] = std::nanf("");
  const Expected expected(values);
  on_every_target([&] { expected.check(scan<float>(LENS_F32, values), rounding); });
}

TEST_CASE("constant runs are counted in full, and a flaw in one is seen") {
  std::vector<std::uint16_t> patterns(20'000, 0x3F80);
  patterns[9000] = 0x4000;
  const Distribution got = scan<std::uint16_t>(LENS_BF16, patterns);
  REQUIRE(got.histogram.bins().size() == 2);
  CHECK(got.histogram.bins()[0].count == 19'999);
  CHECK(got.max == 2);
  CHECK(scan<float>(LENS_F32, std::vector(10'001, 0.1F)).moments.variance() == 0);
}

TEST_CASE("signed bytes are in the order of their values") {
  std::vector<std::uint8_t> patterns(9001);
  std::iota(patterns.begin(), patterns.end(), 0);
  const Expected expected(std::vector<std::int8_t>(patterns.begin(), patterns.end()));
  on_every_target([&] { expected.check(scan<std::uint8_t>(LENS_I8, patterns), 0); });
}

TEST_CASE("every 16-bit integer is counted as itself") {
  std::vector<std::uint16_t> patterns(70'000);
  std::iota(patterns.begin(), patterns.end(), 30'000);
  Expected(patterns).check(scan<std::uint16_t>(LENS_U16, patterns), 0);
  Expected(std::vector<std::int16_t>(patterns.begin(), patterns.end()))
      .check(scan<std::uint16_t>(LENS_I16, patterns), 0);
}

TEST_CASE("a whole slab in the last bin of a page overflows none of its sums") {
  std::vector<std::uint16_t> patterns(LENS_MAX_SLAB_ELEMENTS, 0x3FFF);
  patterns[5] = 0x3F80;
  const double share = 1.0 / LENS_MAX_SLAB_ELEMENTS;
  const double variance = share * (1 - share) * std::pow(127.0 / 128, 2);
  on_every_target(
      [&] { CHECK(std::abs(scan<std::uint16_t>(LENS_BF16, patterns).moments.variance() / variance - 1) < 1e-12); });
}

TEST_CASE("the measures of the largest magnitudes equal those of the sorted values") {
  std::mt19937 random(3);
  for (int round = 0; round < 200; ++round) {
    std::vector<std::uint16_t> patterns(1 + random() % 3000);
    const unsigned spread = 1 + random() % 2000;
    const unsigned sign = round % 3 == 0 ? 0 : 0x8000;
    std::vector<double> magnitudes;
    for (std::uint16_t& pattern : patterns) {
      pattern =
          static_cast<std::uint16_t>((0x3000 + random() % spread * (random() % spread) / spread) | (random() & sign));
      magnitudes.push_back(decode_half(pattern & 0x7FFFU, 7));
    }
    std::ranges::sort(magnitudes, std::greater());
    const std::size_t count = magnitudes.size();
    Gap gap{.floor = magnitudes.front()};
    for (std::size_t above = 1; above <= std::max(count / 100, std::min<std::size_t>(count / 2, 256)); ++above) {
      if (const double ratio = magnitudes[above - 1] / magnitudes[above]; ratio > gap.ratio)
        gap = {ratio, magnitudes[above], above};
    }
    const Distribution got = scan<std::uint16_t>(LENS_BF16, patterns);
    CHECK(widest_gap(got).ratio == gap.ratio);
    CHECK(widest_gap(got).floor == gap.floor);
    CHECK(widest_gap(got).count_above == gap.count_above);
    CHECK(quartile_octaves(got) == std::log2(magnitudes[count / 4]) - std::log2(magnitudes[count - (count + 3) / 4]));
    CHECK(level_count(got, count) == std::set(magnitudes.begin(), magnitudes.end()).size());
  }
}

TEST_CASE("slabs merge to the distribution of the whole, empty and all-NaN ones included") {
  std::vector<float> values = normal<float>(9000, 3, 1);
  std::fill_n(values.begin(), 100, std::nanf(""));
  const std::span<const float> all(values);
  Distribution whole = scan(LENS_F32, all.first(100));
  whole.merge(scan(LENS_F32, all.subspan(100, 5000)));
  whole.merge(scan(LENS_F32, all.first(0)));
  whole.merge(scan(LENS_F32, all.subspan(5100)));
  Expected(values).check(whole, rounding);
}

TEST_CASE("the quantile of magnitudes is the first that 99% do not exceed") {
  for (const int count : {1, 2, 99, 100, 101, 200, 201}) {
    std::vector<double> values;
    for (int i = 1; i <= count; ++i) values.push_back(i % 3 == 0 ? -i : i);
    CHECK(magnitude_quantile(scan<double>(LENS_F64, values), 0.99) == (99 * count + 99) / 100);
  }
  CHECK(magnitude_quantile(scan<double>(LENS_F64, std::vector(5, -0.1)), 0.99) == 0.1);
}

TEST_CASE("the widest gap sets a burst apart from the rest") {
  std::vector<double> values(100, 0.5);
  values.insert(values.end(), {0, 0, -1, 4096, -8192, 5120});
  const Gap gap = widest_gap(scan<double>(LENS_F64, values));
  CHECK(gap.ratio == 4096);
  CHECK(gap.floor == 1);
  CHECK(gap.count_above == 3);
}

TEST_CASE("zeros and a minority of dead values make no gap") {
  for (const auto& values : {std::vector{0.0, 0.0, 0.0, 7.0}, std::vector{1e-30, 7.0, 7.0}, std::vector{7.0}}) {
    const Gap gap = widest_gap(scan<double>(LENS_F64, values));
    CHECK(gap.ratio == 1);
    CHECK(gap.floor == 7);
    CHECK(gap.count_above == 0);
  }
}

}  // namespace
