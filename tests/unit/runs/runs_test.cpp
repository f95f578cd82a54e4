#include <doctest/doctest.h>

#include <random>

#include "analyzers/runs/dead_rows.hpp"
#include "analyzers/runs/far_values.hpp"

namespace lens::runs {
namespace {

using Bytes = std::vector<std::byte>;

Elements part(const Bytes& bytes, std::size_t width, std::size_t begin, std::size_t end) {
  return {std::span(bytes).subspan(begin * width, (end - begin) * width), width, begin};
}

// Noise, and runs of all lengths that often touch each other. Their values differ in a single byte.
Bytes with_runs(std::mt19937& random, std::size_t width, std::size_t shortest) {
  Bytes bytes;
  for (int piece = 0; piece < 30; ++piece) {
    const bool is_noise = random() % 3 == 0;
    const std::size_t count = random() % 2 == 0 ? shortest - 3 + random() % 5 : 1 + random() % (3 * shortest);
    Bytes value(width);
    value[random() % width] = std::byte(random() % 2);
    for (std::size_t i = 0; i < count * width; ++i) bytes.push_back(is_noise ? std::byte(random()) : value[i % width]);
  }
  return bytes;
}

std::vector<Run> runs_one_by_one(const Elements& all, const RunList& list) {
  std::vector<Run> runs;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (runs.empty() || runs.back().bits != all.bits_at(i)) runs.push_back({i, i, all.bits_at(i)});
    ++runs.back().end;
  }
  std::erase_if(runs, [&](const Run& run) { return run.begin > 0 && run.end < all.size() && !list.is_long(run); });
  return runs;
}

TEST_CASE("probing finds the same runs as looking at every element, wherever blocks and slabs end") {
  constexpr std::size_t shortest_bytes = 256;
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    const std::size_t width = std::size_t{1} << trial % 4;
    const Bytes bytes = with_runs(random, width, shortest_bytes / width);
    const std::size_t count = bytes.size() / width;
    std::vector<RunList> slabs(1);
    for (std::size_t begin = 0, end = 0; begin < count; begin = end) {
      end = std::min(count, begin + 1 + random() % (random() % 2 == 0 ? 5 : 2000));
      if (begin > 0 && random() % 3 == 0) slabs.emplace_back();
      slabs.back().update(part(bytes, width, begin, end), shortest_bytes);
    }
    for (std::size_t i = 1; i < slabs.size(); ++i) slabs[0].merge(slabs[i]);
    CAPTURE(trial);
    CHECK(slabs[0].runs() == runs_one_by_one(part(bytes, width, 0, count), slabs[0]));
  }
}

TEST_CASE("the list of runs is bounded, and keeps the last") {
  Bytes bytes(256 * (RunList::capacity + 10));
  for (std::size_t i = 0; i < bytes.size(); i += 512) std::memset(&bytes[i], 1, 256);
  RunList list;
  list.update(part(bytes, 1, 0, bytes.size()), 256);
  CHECK(list.has_overflowed());
  CHECK(list.runs().size() == RunList::capacity);
  CHECK(list.runs().back().end == bytes.size());
}

TEST_CASE("dead rows join across slabs, and a long list is cut short") {
  Bytes rows(100 * 4, std::byte{0x3C});
  for (std::size_t row = 0; row < 100; ++row) {
    if (row < 10 || row % 3 == 0) std::memset(&rows[row * 4], 0, 4);
  }
  DeadRows first;
  DeadRows second;
  first.update(part(rows, 2, 0, 10), 2, 0);
  CHECK(first.ids() == "0-4");
  second.update(part(rows, 2, 10, 200), 2, 0);
  first.merge(second);
  CHECK(first.ids() == "0-9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42 and 19 more");
}

TEST_CASE("a magnitude's pattern is the largest that does not exceed it") {
  for (const lens_dtype dtype : {LENS_F16, LENS_BF16}) {
    for (const double magnitude : {1e-10, 1e-6, 0x1p-14, 0.3, 1000.0, 60000.0}) {
      const auto pattern = static_cast<std::uint16_t>(*magnitude_pattern(dtype, magnitude));
      CHECK(pattern_value(dtype, pattern) <= magnitude);
      CHECK(pattern_value(dtype, pattern + 1) > magnitude);
    }
  }
  CHECK(magnitude_pattern(LENS_F16, 1e9) == 0x7C00);
}

TEST_CASE("in FP8, only what is not finite is far") {
  const std::uint8_t codes[] = {0x7E, 0xFF, 0x00, 0x80, 0x7F, 0xFE};
  FarValues far;
  far.update({LENS_F8_E4M3, codes, 6, 0}, magnitude_pattern(LENS_F8_E4M3, 100));
  far.update({LENS_F8_E4M3FNUZ, codes, 6, 6}, magnitude_pattern(LENS_F8_E4M3FNUZ, 100));
  CHECK(far.count == 3);
  CHECK(far.first == 1);
  CHECK(far.last == 9);
}

}  // namespace
}  // namespace lens::runs
