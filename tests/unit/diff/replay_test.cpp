#include <random>

#include "../stats/support.hpp"
#include "commands/diff/replay_kernels.hpp"

namespace lens::diff {
namespace {

std::vector<float> normal_values(std::size_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

TEST_CASE("a piece of a product is right for any size") {
  std::mt19937 random(1);
  on_every_target([&] {
    for (int round = 0; round < 50; ++round) {
      const std::size_t rows = 1 + random() % 6, rank = random() % 5, columns = 1 + random() % 40, stride = columns + 3;
      const std::vector<float> left = normal_values(rows * rank, random), right = normal_values(rank * stride, random);
      std::vector<float> out(rows * columns);
      multiply({left.data(), right.data(), rank, stride, rows, columns}, out.data());
      for (std::size_t i = 0; i < out.size(); ++i) {
        double sum = 0;
        for (std::size_t k = 0; k < rank; ++k)
          sum += double{left[i / columns * rank + k]} * right[k * stride + i % columns];
        REQUIRE(std::abs(out[i] - sum) < 1e-5);
      }
    }
  });
}

TEST_CASE("a merged value may be half a step off, and NaN or a lone infinity never matches") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr std::size_t count = 37;
  const Allowance bf16{0x1p-8F, 0x1p-8F, 0, 0, 0, 0, 0, 0};
  const std::vector<float> base(count, 1), update(count, 0.5), bounds(count);
  on_every_target([&] {
    for (const std::size_t at : {0, 17, 36}) {
      for (const auto& [value, miss] : std::initializer_list<std::pair<float, float>>{
               {1.5F + 0x1p-8F, 0}, {1.5F - 0x1p-7F, 0x1p-7F}, {NAN, infinity}, {-infinity, infinity}}) {
        std::vector<float> merged(count, 1.5), expected(count), misses(count);
        merged[at] = value;
        const PieceSums sums =
            check_piece({base.data(), merged.data(), update.data(), nullptr, bounds.data(), 1, 0, count}, bf16,
                        expected.data(), misses.data());
        CHECK(misses[at] == miss);
        CHECK(sums.largest_miss == miss);
        CHECK(sums.mismatch_count == (miss > 0 ? 1 : 0));
        CHECK(sums.change_squares == 0.25F * (std::isfinite(value) ? count : count - 1));
      }
    }
  });
}

}  // namespace
}  // namespace lens::diff
