#include <random>

#include "support.hpp"

namespace {

using namespace lens::elementwise;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;
using Halves = std::vector<std::uint16_t>;

Floats noise(std::size_t count, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal(0, 0.02F);
  Floats values(count);
  for (float& value : values) value = normal(engine);
  return values;
}

Array to_bf16(const Floats& values) {
  Halves patterns;
  for (const float value : values) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    patterns.push_back(static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
  }
  return {LENS_BF16, patterns};
}

// The definitions, one element at a time.
Result by_definition(const Floats& base, const Floats& other, const Request& request) {
  Result result;
  double worst = 0;
  for (std::size_t i = 0; i < base.size(); ++i) {
    const double a = base[i], b = other[i];
    const bool is_finite = std::isfinite(a) && std::isfinite(b);
    const double distance = is_finite ? std::abs(a - b) : HUGE_VAL;
    if (is_finite) {
      result.sums += {1, a * a, b * b, a * b, b - a, distance * distance};
      result.max_abs_diff = std::max<Wide>(result.max_abs_diff, distance);
    }
    result.changed_count += a != b && !(std::isnan(a) && std::isnan(b));
    if (a == b || (is_finite && distance <= request.atol + request.rtol * std::abs(b))) continue;
    if (result.mismatch_count++ == 0) result.first.index = i;
    if (distance > worst) result.worst.index = i;
    worst = std::max(worst, distance);
  }
  return result;
}

void check_same(const Result& got, const Result& expected) {
  CHECK(got.mismatch_count == expected.mismatch_count);
  CHECK(got.changed_count == expected.changed_count);
  CHECK(got.first.index == expected.first.index);
  CHECK(got.worst.index == expected.worst.index);
  CHECK(got.max_abs_diff == expected.max_abs_diff);
  CHECK(got.sums.count == expected.sums.count);
  for (const auto sum :
       {&Sums::base_squares, &Sums::other_squares, &Sums::product, &Sums::difference, &Sums::difference_squares}) {
    CHECK(std::abs(got.sums.*sum - expected.sums.*sum) <= 1e-11 * std::abs(expected.sums.*sum));
  }
}

TEST_CASE("every pair of float types agrees with the definitions") {
  on_every_target([] {
    for (const unsigned count : {1U, 7U, 33U, 4097U, 21'001U}) {
      for (const bool has_non_finite : {false, true}) {
        CAPTURE(count);
        Floats base = noise(count, count), other = base;
        const Floats change = noise(count, 1);
        for (std::size_t i = count / 3; i < count; i += 3) other[i] += change[i] * 0.1F;
        if (has_non_finite) {
          base[count / 2] = other[count / 2] = INFINITY;
          other[count * 3 / 4] = -INFINITY;
          base[count - 1] = NAN;
        }
        for (Floats* values : {&base, &other}) {  // so that each type holds them
          for (float& value : *values) value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xFFFF0000U);
        }
        const Request request{1e-4, 0.05};
        const Result expected = by_definition(base, other, request);
        for (const Array& a : {Array(base), to_bf16(base), Array(Doubles(base.begin(), base.end()))}) {
          for (const Array& b : {Array(other), to_bf16(other)}) check_same(compare(a, b, {request}), expected);
        }
        check_same(compare(base, base, {request}), by_definition(base, base, request));
      }
    }
  });
}

TEST_CASE("the tolerance is rounded twice, as in NumPy") {
  on_every_target([] {
    std::mt19937 engine(1);
    for (int i = 0; i < 200; ++i) {
      const double other = std::uniform_real_distribution(1.0, 2.0)(engine);
      const volatile double relative = 0.7 * other;
      const double edge = 0.1 + relative, base = other - edge;  // exact, as the two are within a factor of 2
      CHECK(compare(Doubles(9, base), Doubles(9, other), {{0.1, 0.7}}).mismatch_count == 0);
      CHECK(compare(Doubles(9, other - std::nextafter(edge, 9.0)), Doubles(9, other), {{0.1, 0.7}}).mismatch_count ==
            9);
    }
  });
}

TEST_CASE("NaN matches nothing, even in identical tensors") {
  Floats values = noise(12'000, 2);
  values[11'000] = values[6'000] = NAN;
  const Result result = compare(values, values);
  CHECK(result.is_identical);
  CHECK(result.mismatch_count == 2);
  CHECK(result.changed_count == 0);
  CHECK(result.other.nan_count == 2);
  CHECK(result.base.first_nan == 6'000);
  CHECK(!compare(Floats{NAN}, Floats{1}).sums.rel_l2());
}

TEST_CASE("zeros") {
  const Result result = compare(Floats{0, 0}, Floats{0, -0.0F});
  CHECK(!result.is_identical);
  CHECK(result.changed_count == 0);
  CHECK(result.sums.rel_l2() == 0.0);
  CHECK(!result.sums.cosine());
  CHECK(!compare(Floats{0}, Floats{1}).sums.rel_l2());
  CHECK(!compare(Floats{}, Floats{}).sums.rel_l2());
}

TEST_CASE("integers compare exactly") {
  const Setup loose{{10, 1}};
  const Result result = compare({LENS_I64, std::vector<std::int64_t>{5, (1LL << 62) + 1, -1}},
                                {LENS_U64, std::vector<std::uint64_t>{5, 1ULL << 62, UINT64_MAX}}, loose);
  CHECK(result.mismatch_count == 2);
  CHECK(result.first.base.text() == "4611686018427387905");
  CHECK(result.worst.base.text() == "-1");
  CHECK(result.worst.other.text() == "18446744073709551615");
  CHECK(compare({LENS_I32, std::vector{1 << 30}}, {LENS_I32, std::vector{(1 << 30) + 1}}, loose).mismatch_count == 1);
  CHECK(compare({LENS_U16, Halves{1, 2}}, {LENS_I16, Halves{1, 3}}, loose).first.index == 1);
}

TEST_CASE("complex numbers compare as complex") {
  const Result result = compare({LENS_C64, Floats{1, 1, 3, 4}}, {LENS_C128, Doubles{1, 1, 3, -4}});
  CHECK(result.mismatch_count == 1);
  CHECK(result.max_abs_diff == 8);
  CHECK(result.worst.other.text() == "3-4j");
  CHECK(!result.is_cast);
}

TEST_CASE("F64 neither overflows nor underflows") {
  on_every_target([] {
    for (const double scale : {1e300, 1e-300, 1e-160, 8e307}) {
      const Result result = compare(Doubles(50, scale), Doubles(50, -2 * scale), {{0, 0}});
      CHECK(result.sums.rel_l2().value() == doctest::Approx(3).epsilon(1e-12));
      CHECK(result.sums.cosine().value() == doctest::Approx(-1).epsilon(1e-12));
      CHECK(result.mismatch_count == 50);
    }
  });
}

TEST_CASE("a cast holds on every element, in either direction") {
  on_every_target([] {
    Floats wide = noise(12'001, 3);
    wide[7] = 1e-40F;
    wide[6'000] = 3.4e38F;
    wide[6'001] = -INFINITY;
    Array narrow = to_bf16(wide);
    CHECK(compare(wide, narrow).is_cast);
    CHECK(compare(narrow, wide).is_cast);
    CHECK(!compare(wide, wide).is_cast);
    narrow.bytes[2 * 12'000] ^= 1;
    CHECK(!compare(wide, narrow).is_cast);
  });
}

TEST_CASE("ties round to even in every small type") {
  on_every_target([] {
    for (const lens_dtype dtype :
         {LENS_F16, LENS_BF16, LENS_F8_E4M3, LENS_F8_E5M2, LENS_F8_E4M3FNUZ, LENS_F8_E5M2FNUZ}) {
      CAPTURE(dtype);
      const bool is_byte = lens::traits(dtype).bytes == 1;
      Floats ties;
      Halves even, odd;
      const std::uint16_t end = is_byte ? 0x7A : 0x7000;
      for (std::uint16_t i = 0; i < end; i += is_byte ? 1 : 37) {
        ties.push_back((lens::pattern_value(dtype, i) + lens::pattern_value(dtype, i + 1)) / 2);
        even.push_back(i + i % 2);
        odd.push_back(i + 1 - i % 2);
      }
      const auto array = [&](const Halves& bits) {
        return is_byte ? Array(dtype, std::vector<std::uint8_t>(bits.begin(), bits.end())) : Array(dtype, bits);
      };
      CHECK(compare(ties, array(even)).is_cast);
      CHECK(compare(Doubles(ties.begin(), ties.end()), array(even)).is_cast);
      CHECK(!compare(ties, array(odd)).is_cast);
    }
  });
}

TEST_CASE("the hash follows the content, and not the slabs") {
  const Request request{.wants_hash = true};
  const Floats values = noise(4 * 5003, 4);
  Floats turned = values;
  std::rotate(turned.begin(), turned.begin() + 5003, turned.end());
  const Result result = compare(values, turned, {request});
  CHECK(result.base.hash != result.other.hash);
  CHECK(result.base.hash == compare(turned, values, {request, {}, 1}).other.hash);
  CHECK(result.base.hash == compare(values, values, {request, {}, 3}).other.hash);
}

TEST_CASE("hints name the rearrangement, through a cast") {
  constexpr std::uint64_t side = 192, head = 24;
  const Setup setup{{.wants_hints = true}, {side, side}};
  const Floats base = noise(side * side, 5);
  const auto rearranged = [&](auto source) {
    Floats values;
    for (std::uint64_t i = 0; i < side * side; ++i) values.push_back(base[source(i / side, i % side)]);
    return to_bf16(values);
  };
  const auto unpair = [&](std::uint64_t i) { return i / head * head + i % (head / 2) * 2 + i % head / (head / 2); };
  const auto orders = [&](const Array& a, const Array& b) {
    const Hints hints = compare(a, b, setup).hints;
    CHECK(!hints.looks_transposed);
    return std::vector(hints.rotary().begin(), hints.rotary().end());
  };
  CHECK(compare(base, rearranged([&](auto row, auto column) { return column * side + row; }), setup)
            .hints.looks_transposed);
  const Array rows = rearranged([&](auto row, auto column) { return unpair(row) * side + column; });
  const Array columns = rearranged([&](auto row, auto column) { return row * side + unpair(column); });
  CHECK(orders(base, rows) == std::vector<Rotary>{{head, false, true}});
  CHECK(orders(rows, base) == std::vector<Rotary>{{head, false, false}});
  CHECK(orders(base, columns) == std::vector<Rotary>{{head, true, true}});
  CHECK(orders(base, noise(side * side, 6)).empty());
}

}  // namespace
