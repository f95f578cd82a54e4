#include <algorithm>
#include <numeric>
#include <random>

#include "commands/logits/pairing.hpp"
#include "commands/logits/tally.hpp"
#include "unit/stats/support.hpp"

namespace {

using namespace lens::logits;
using Row = std::vector<double>;
using Ids = std::vector<std::uint32_t>;

constexpr double inf = std::numeric_limits<double>::infinity();

Position compare(const Row& reference, const Row& other) { return PositionComparer().compare(0, reference, other); }

doctest::Approx near(long double value, double epsilon) {
  return doctest::Approx(static_cast<double>(value)).epsilon(epsilon).scale(0);
}

Row noisy(Row row, double spread, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<double> noise(0, spread);
  for (double& value : row) value += noise(random);
  return row;
}

std::vector<long double> softmax(const Row& row) {
  std::vector<long double> weights;
  for (const long double logit : row) weights.push_back(std::exp(logit));
  const long double total = std::accumulate(weights.begin(), weights.end(), 0.0L);
  for (long double& weight : weights) weight /= total;
  return weights;
}

Ids ids(const Prediction& prediction) {
  Ids all;
  for (const Choice& choice : prediction.top()) all.push_back(choice.id);
  return all;
}

Position with_kl(std::uint64_t index, double kl) { return {.index = index, .divergence = {.kl = kl}}; }

TEST_CASE("KL and the largest difference follow their definitions, for every length and target") {
  for (unsigned size = 2; size < 70; ++size) {
    CAPTURE(size);
    const Row reference = noisy(Row(size), 3, size);
    const Row other = noisy(reference, size % 2 == 0 ? 0.01 : 2, size + 100);
    const auto p = softmax(reference);
    const auto q = softmax(other);
    long double kl = 0;
    long double abs_diff = 0;
    for (unsigned i = 0; i < size; ++i) {
      kl += p[i] * std::log(p[i] / q[i]);
      abs_diff = std::max(abs_diff, std::abs(p[i] - q[i]));
    }
    on_every_target([&] {
      const Divergence got = compare(reference, other).divergence;
      CHECK(got.kl == near(kl, 1e-9));
      CHECK(got.abs_diff == near(abs_diff, 1e-9));
      const Divergence none = compare(reference, reference).divergence;
      CHECK(none.kl == 0);
      CHECK(none.abs_diff == 0);
    });
  }
}

TEST_CASE("a KL far below the rounding error of a log-softmax is accurate") {
  const Row reference = noisy(Row(1001), 1, 1);
  const long double p = softmax(reference)[3];
  Row other = reference;
  other[3] += 1e-7;
  const long double step = other[3] - reference[3];
  on_every_target([&] { CHECK(compare(reference, other).divergence.kl == near(p * (1 - p) * step * step / 2, 1e-6)); });
}

TEST_CASE("masks") {
  Row plain(19, 1e30);
  Row masked = plain;
  Row floored = plain;
  masked[2] = masked[18] = -inf;
  floored[2] = floored[18] = std::numeric_limits<float>::lowest();
  on_every_target([&] {
    CHECK(compare(masked, masked).divergence.kl == 0);
    CHECK(compare(masked, plain).divergence.kl == near(std::log(19.0L / 17), 1e-12));
    CHECK(compare(plain, masked).divergence.kl == inf);
    CHECK(compare(floored, masked).divergence.kl == 0);
    CHECK(compare(Row(19, -inf), plain).reference.flaw == Flaw::all_masked);
  });
}

TEST_CASE("NaN and +inf are found wherever they are") {
  for (const double bad : {inf, std::nan("")}) {
    for (std::uint32_t token = 0; token < 40; ++token) {
      Row row = noisy(Row(40), 1, token);
      row[token] = bad;
      on_every_target([&] {
        const Position position = compare(Row(40), row);
        CHECK(position.other.flaw == Flaw::non_finite);
        CHECK(position.other.first_non_finite == token);
      });
    }
  }
}

TEST_CASE("the top five are those of a stable sort") {
  for (unsigned size = 1; size < 70; ++size) {
    Row row = noisy(Row(size), 1, size);
    for (double& value : row) value = std::round(value);
    Ids expected(size);
    std::iota(expected.begin(), expected.end(), 0);
    std::stable_sort(expected.begin(), expected.end(), [&](auto a, auto b) { return row[a] > row[b]; });
    expected.resize(std::min(size, 5U));
    on_every_target([&] { CHECK(ids(compare(row, row).reference) == expected); });
  }
}

TEST_CASE("a tally is the same wherever it is split") {
  for (const std::uint64_t split : {0, 1, 95, 333, 1000}) {
    Tally first;
    Tally second;
    for (std::uint64_t i = 0; i < 1000; ++i) (i < split ? first : second).add(with_kl(i, i % 100), true);
    first.merge(second);
    const Summary summary = Summary::from_bytes(first.summarize().to_bytes());
    CHECK(summary.kl_percentiles == std::array<double, 3>{49, 89, 98});
    CHECK(summary.mean_kl() == 49.5);
    REQUIRE(summary.worst.size() == max_worst_positions);
    for (std::size_t i = 0; i < max_worst_positions; ++i) CHECK(summary.worst[i].index == 99 + 100 * i);
    CHECK(summary.listings.at(999).index == 999);
  }
}

TEST_CASE("positions may be regrouped but not reordered") {
  CHECK(have_same_positions({1, 6, 9}, {6, 9}));
  CHECK(have_same_positions({6, 7}, {2, 3, 9}));
  CHECK(have_same_positions({9}, {1, 1, 9}));
  CHECK_FALSE(have_same_positions({2, 3, 9}, {3, 2, 9}));
  CHECK_FALSE(have_same_positions({2, 3, 9}, {2, 9}));
  CHECK(coordinates_of(5, {2, 1, 4, 9}) == Shape{1, 0, 1});
}

}  // namespace
