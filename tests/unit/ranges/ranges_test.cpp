#include <algorithm>
#include <array>
#include <random>

#include "analyzers/ranges/anchors.hpp"
#include "analyzers/ranges/kernels.hpp"
#include "unit/stats/support.hpp"

namespace lens::ranges {
namespace {

std::vector<std::uint32_t> random_words(std::mt19937& random, std::size_t count) {
  std::vector<std::uint32_t> words(count);
  for (std::uint32_t& word : words) word = random();
  return words;
}

Sample sample_of(const std::vector<std::uint32_t>& words, std::uint64_t tensor) {
  constexpr std::size_t block_bytes = 100'002;
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  Sample sample;
  for (std::size_t at = 0; at < bytes.size(); at += block_bytes)
    sample.add_block(bytes.subspan(at, std::min(block_bytes, bytes.size() - at)), 2, tensor, at);
  return sample;
}

}  // namespace

TEST_CASE("every target finds the anchors that the definition gives") {
  on_every_target([] {
    std::mt19937 random(1);
    for (int round = 0; round < 40; ++round) {
      const std::size_t count = random() % 20'000;
      const std::vector<std::uint32_t> words = random_words(random, count + partner_words);
      const bool with_partners = round % 2 == 0;
      std::vector<std::uint32_t> expected;
      for (std::uint32_t i = 0; i < count; ++i) {
        if (is_anchor(words[i], with_partners ? words[i + partner_words] : 0)) expected.push_back(i);
      }
      std::vector<std::uint32_t> found(round % 8 == 0 ? 3 : 256);
      expected.resize(std::min(expected.size(), found.size()));
      found.resize(find_anchors(std::as_bytes(std::span(words)).data(), count, with_partners, found));
      CHECK(found == expected);
    }
  });
}

TEST_CASE("a repeated range is found within its true bounds, at any distance") {
  std::mt19937 random(2);
  for (int round = 0; round < 30; ++round) {
    std::vector<std::uint32_t> words = random_words(random, 200'000);
    CHECK(sample_of(words, 5).repeats().empty());
    const std::size_t source = random() % 70'000;
    const std::size_t target = 100'000 + random() % 70'000;
    std::copy_n(&words[source], 25'000, &words[target]);
    const std::vector<Repeat> repeats = sample_of(words, 5).repeats();
    REQUIRE(repeats.size() == 1);
    CHECK(repeats[0].offset_bytes - repeats[0].source_offset_bytes == 4 * (target - source));
    CHECK(repeats[0].offset_bytes >= 4 * target);
    CHECK(repeats[0].offset_bytes + repeats[0].length_bytes <= 4 * (target + 25'001));
    CHECK(repeats[0].is_whole == 0);
  }
}

TEST_CASE("a full sample holds the same anchors in whatever order and shares they came") {
  std::mt19937_64 random(3);
  std::vector<Anchor> anchors(5 * Sample::capacity);
  for (std::size_t i = 0; i < anchors.size(); ++i) anchors[i] = {random(), i};
  const auto places_after = [&](std::size_t first_share) {
    std::array<Sample, 2> workers;
    workers[0].merge(std::span(anchors).first(first_share), 0);
    workers[1].merge(std::span(anchors).subspan(first_share), 0);
    Sample all;
    for (const Sample& worker : workers) all.merge(worker.anchors(), worker.halvings());
    std::vector<std::uint64_t> places;
    for (const Anchor& anchor : all.anchors()) places.push_back(anchor.place);
    std::sort(places.begin(), places.end());
    return places;
  };
  const std::vector<std::uint64_t> first = places_after(0);
  std::shuffle(anchors.begin(), anchors.end(), random);
  CHECK(first.size() > Sample::capacity / 2);
  CHECK(first.size() <= Sample::capacity);
  CHECK(places_after(1000) == first);
  CHECK(places_after(anchors.size() / 2) == first);
}

}  // namespace lens::ranges
