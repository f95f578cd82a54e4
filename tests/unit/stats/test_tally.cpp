#include <doctest/doctest.h>

#include <lens/sdk/error.hpp>

#include "analyzers/stats/tally.hpp"

namespace {

using namespace lens::stats;

TEST_CASE("tallies pool to the same bytes however they were split") {
  const Group kernels{"kernel", "mlp", true};
  const Group moments{"optimizer", "other", false};
  Tally whole;
  Tally parts[2];
  int turn = 0;
  for (const double value : {0.0, 0.1, -0.1, 0.1, 1e-320, -1e-300, 1.7976931348623157e308}) {
    for (const Group& group : {kernels, moments, kernels}) {
      whole[group].add(value, 3);
      parts[++turn % 2][group].add(value, 3);
    }
  }
  Tally pooled;
  add_serialized(pooled, serialize(parts[1]));
  add_serialized(pooled, serialize(parts[0]));
  CHECK(serialize(pooled) == serialize(whole));
  CHECK(pooled.at(moments).bins().size() == 6);
}

TEST_CASE("counts go on past 32 bits") {
  Histogram part;
  part.add(-1.5, 3'000'000'000);
  part.add(1.25, 2);
  Histogram whole;
  for (int i = 0; i < 3; ++i) whole.add(part);
  Histogram twice = whole;
  twice.add(whole);
  const Bins bins = twice.bins();
  REQUIRE(bins.size() == 2);
  CHECK(bins[0].count == 18'000'000'000);
  CHECK(bins[1].count == 12);
  CHECK(twice.range() == std::pair(-1.5, 1.25));
}

TEST_CASE("a tally that ends early is refused") {
  Tally tally;
  tally[{"kernel", "mlp", true}].add(1.0);
  const std::string bytes = serialize(tally);
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    CHECK_THROWS_AS(add_serialized(tally, bytes.substr(0, size)), lens::Error);
  }
}

TEST_CASE("quantiles interpolate between ranks") {
  const Bins histogram{{-2, 1}, {1, 3}, {5, 1}};
  CHECK(quantile(histogram, 0) == -2);
  CHECK(quantile(histogram, 0.125) == -0.5);
  CHECK(quantile(histogram, 0.5) == 1);
  CHECK(quantile(histogram, 0.875) == 3);
  CHECK(quantile(histogram, 1) == 5);
}

}  // namespace
