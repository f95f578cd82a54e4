#include <doctest/doctest.h>

#include <bit>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "analyzers/stats/pattern_counter.hpp"

namespace {

using namespace lens::stats;
using Draw = std::function<std::uint32_t(std::mt19937&)>;

Draw bf16_normal(float mean, float deviation) {
  return [=](std::mt19937& random) {
    return std::bit_cast<std::uint32_t>(std::normal_distribution(mean, deviation)(random)) >> 16;
  };
}

Draw between(std::uint32_t low, std::uint32_t high) {
  return [=](std::mt19937& random) { return std::uniform_int_distribution(low, high)(random); };
}

Draw mixed(const Draw& usual, const Draw& other, double share) {
  return [=](std::mt19937& random) { return (std::bernoulli_distribution(share)(random) ? other : usual)(random); };
}

Draw masked(const Draw& draw, std::uint32_t mask) {
  return [=](std::mt19937& random) { return draw(random) & mask; };
}

template <class Pattern>
void check_counts(const Draw& draw, PatternCounter& counter, std::mt19937& random) {
  // From the second element, so that nothing is aligned. Its length is exact, for AddressSanitizer.
  for (const std::size_t length :
       {std::size_t{3}, std::size_t{1000}, std::size_t{8192}, std::size_t{65536}, 8192 + random() % 60'000}) {
    std::vector<Pattern> patterns(1 + length);
    std::vector<std::uint32_t> expected(65536);
    for (std::size_t i = 1; i <= length; ++i) ++expected[patterns[i] = static_cast<Pattern>(draw(random))];
    counter.add(std::span<const Pattern>(patterns).subspan(1));
    std::vector<std::uint32_t> got(65536);
    for (const std::uint16_t first : counter.take_pages())
      std::swap_ranges(counter.page_at(first), counter.page_at(first) + page_bins, &got[first]);
    CHECK(got == expected);
  }
}

void check_every_kind(PatternCounter counter) {
  const Draw weights = bf16_normal(0, 0.02F);
  const std::map<std::string, Draw> kinds{
      {"weights", weights},
      {"scales near one", bf16_normal(1, 0.1F)},
      {"only negative", bf16_normal(-3, 0.5F)},
      {"a third zeros", mixed(weights, between(0, 0), 0.3)},
      {"a third noise", mixed(weights, between(0, 0xFFFF), 0.3)},
      {"few mantissa bits", masked(weights, 0xFFF0)},
      {"nearly constant", mixed(between(0x3F83, 0x3F83), between(0x3F80, 0x3F90), 0.04)},
      {"one in 30,000 differs", mixed(between(0x3F83, 0x3F83), between(0x3F84, 0x3F84), 3e-5)},
      {"two values", masked(between(0, 1), 1)},
      {"around zero", masked(between(0, 0xFFFF), 0x80FF)},
      {"around NaN", mixed(between(0x7F00, 0x80FF), between(0xFF00, 0xFFFF), 0.5)},
      {"noise", between(0, 0xFFFF)},
  };
  std::mt19937 random(1);
  for (const auto& kind : kinds) {
    INFO(kind.first);
    check_counts<std::uint16_t>(kind.second, counter, random);
    check_counts<std::uint8_t>(kind.second, counter, random);
  }
}

TEST_CASE("patterns of any distribution are counted exactly") { check_every_kind(PatternCounter(nullptr)); }

TEST_CASE("AVX-512 counts them exactly too") {
  if (!Avx512Counter::create()) {
    MESSAGE("skipped: this processor lacks AVX-512 VBMI2 or GFNI");
    return;
  }
  check_every_kind(PatternCounter(Avx512Counter::create()));

  std::mt19937 random(2);
  std::vector<std::uint16_t> patterns(Avx512Counter::longest);
  for (std::uint16_t& pattern : patterns) pattern = static_cast<std::uint16_t>(bf16_normal(0, 0.02F)(random));
  const auto window = Avx512Counter::window_for(patterns);
  REQUIRE(window);
  std::vector<std::uint32_t> counters(65536);
  CHECK(Avx512Counter::create()->count(patterns, *window, counters.data()).size() < patterns.size() / 10);
}

}  // namespace
