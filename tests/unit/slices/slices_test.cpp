#include <cstring>
#include <random>

#include "analyzers/slices/bands.hpp"
#include "unit/stats/support.hpp"

namespace lens::slices {
namespace {

Lines random_lines(std::mt19937& random, std::size_t count) {
  Lines lines;
  for (std::size_t i = 0; i < count; ++i) {
    lines.sums.push_back(std::lognormal_distribution<float>(0, 0.3F)(random));
    lines.prints.push_back(random());
  }
  return lines;
}

std::vector<Band> bands_of(const Lines& lines) {
  const Axis axis{Along::rows, 0, lines.size()};
  std::vector<Band> bands;
  find_dead(lines, axis, bands);
  find_repeated(lines, axis, bands);
  find_odd(lines, axis, bands);
  return bands;
}

// Random finite patterns, in blocks and slabs that end anywhere.
void check_sums(lens_dtype dtype, int shift, std::mt19937& random) {
  const std::size_t width = traits(dtype).bytes;
  const Grid grid{1, 2 + random() % 20, 2 + random() % 150};
  std::vector<std::uint32_t> storage(grid.rows * grid.columns);
  const Values values{reinterpret_cast<const std::byte*>(storage.data()), width, shift};
  std::vector<double> rows(grid.rows);
  std::vector<double> columns(grid.columns);
  const std::uint32_t sign = 1U << (8 * width - 1);
  std::uint32_t largest = 0;
  for (std::size_t i = 0; i < storage.size(); ++i) {
    const std::uint32_t magnitude = random() % (sign / 4 * 3);
    const std::uint32_t pattern = magnitude | (random() % 2 == 0 ? sign : 0);
    std::memcpy(reinterpret_cast<char*>(storage.data()) + i * width, &pattern, width);
    const double value = width == 4 ? std::bit_cast<float>(magnitude) : pattern_value(dtype, magnitude);
    rows[i / grid.columns] += value;
    columns[i % grid.columns] += value;
    largest = std::max(largest, magnitude);
  }
  LineSums whole;
  CHECK(whole.update(grid, values, 0, storage.size()) == largest);
  LineSums merged;
  for (std::size_t at = 0; at < storage.size();) {
    LineSums slab;
    for (int block = 0; block < 2 && at < storage.size(); ++block) {
      const std::size_t count = std::min<std::size_t>(1 + random() % 700, storage.size() - at);
      slab.update(grid, values.from(at), at, count);
      at += count;
    }
    merged.merge(slab);
  }
  const Lines merged_columns = merged.columns();
  for (std::size_t i = 0; i < grid.rows; ++i)
    CHECK(unit_of(dtype) * merged.rows().sums.at(i) == doctest::Approx(rows[i]).epsilon(1e-5).scale(0));
  for (std::size_t i = 0; i < grid.columns; ++i)
    CHECK(unit_of(dtype) * merged_columns.sums.at(i) == doctest::Approx(columns[i]).epsilon(1e-5).scale(0));
  CHECK(merged.rows().prints == whole.rows().prints);
  CHECK(merged_columns.prints == whole.columns().prints);
}

}  // namespace

TEST_CASE("lines have the sums of their magnitudes, on every target and however they are cut") {
  on_every_target([] {
    std::mt19937 random(1);
    for (int round = 0; round < 20; ++round) {
      check_sums(LENS_F32, 0, random);
      check_sums(LENS_BF16, 16, random);
      check_sums(LENS_F16, 13, random);
      check_sums(LENS_F8_E4M3, 20, random);
      check_sums(LENS_F8_E5M2FNUZ, 21, random);
    }
  });
}

TEST_CASE("a band is found to the line, wherever it lies") {
  std::mt19937 random(2);
  for (int round = 0; round < 300; ++round) {
    Lines lines = random_lines(random, 100 + random() % 3000);
    CHECK(bands_of(lines).empty());
    const std::size_t size = 8 + random() % (lines.size() / 4);
    const std::size_t begin = size + random() % (lines.size() - 2 * size + 1);
    const std::size_t distance = 1 + random() % begin;
    const auto fault = static_cast<Fault>(round % 3);
    for (std::size_t i = begin; i < begin + size; ++i) {
      lines.sums[i] = fault == Fault::dead ? 0 : fault == Fault::odd ? 50 * lines.sums[i] : lines.sums[i - distance];
      if (fault == Fault::repeated) lines.prints[i] = lines.prints[i - distance];
    }
    const std::vector<Band> bands = bands_of(lines);
    REQUIRE(bands.size() == 1);
    CHECK(std::tuple(bands[0].fault, bands[0].begin, bands[0].end) == std::tuple(fault, begin, begin + size));
    CHECK(bands[0].distance == (fault == Fault::repeated ? distance : 0));
  }
}

TEST_CASE("lines that die one by one make no band") {
  std::mt19937 random(3);
  for (int round = 0; round < 200; ++round) {
    Lines lines = random_lines(random, 512 + random() % 4000);
    const std::size_t percent = 5 + random() % 90;
    for (float& sum : lines.sums) sum *= random() % 100 >= percent ? 1.0F : round % 2 == 0 ? 0.0F : 1e-6F;
    CHECK(bands_of(lines).empty());
  }
}

TEST_CASE("a band is a rank's share where an axis is cut evenly, or as torch.chunk cuts it") {
  const auto share = [](std::uint64_t begin, std::uint64_t end, std::uint64_t length) {
    return share_of({Fault::dead, {Along::rows, 0, length}, begin, end});
  };
  CHECK(share(192, 256, 512) == Share{3, 1, 8});
  CHECK(share(64, 512, 512) == Share{1, 7, 8});
  CHECK(share(256, 512, 768) == Share{1, 1, 3});
  CHECK(share(43981, 50257, 50257) == Share{7, 1, 8});
  CHECK(!share(100, 200, 512));
  CHECK(!share(960, 1000, 1000));
}

}  // namespace lens::slices
