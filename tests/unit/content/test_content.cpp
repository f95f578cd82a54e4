#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "analyzers/content/hash.hpp"
#include "analyzers/content/variety.hpp"

namespace lens::content {
namespace {

using Shape = std::vector<std::uint64_t>;

bool is_distinctive(const std::vector<float>& values, std::size_t slab_length) {
  Variety whole;
  for (std::size_t at = 0; at < values.size(); at += slab_length) {
    Variety slab;
    slab.update(std::as_bytes(std::span(values).subspan(at, slab_length)), sizeof(float));
    whole.merge(slab);
  }
  return whole.is_distinctive();
}

// These come from `reference_hash` in tests/integration/test_consistency.py. Manifests hold such values: never update
// them.
TEST_CASE("known hashes") {
  CHECK(BlockSum().finish("F32", Shape{0, 3}).text() == "xxh3-128-blocks:21f81009a07d63de61535d8d2821f1d5");

  const std::array values{1.0F, 2.0F, 3.0F};
  BlockSum small;
  small.update(std::as_bytes(std::span(values)), 0);
  CHECK(small.finish("F32", Shape{3}).text() == "xxh3-128-blocks:b540479c171232a59b52da57305ea550");

  std::vector<std::byte> bytes(200'000);
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 251);
  BlockSum large;
  for (std::size_t at = 0; at < bytes.size(); at += 65'000) {
    BlockSum part;
    part.update(std::span(bytes).subspan(at, std::min<std::size_t>(65'000, bytes.size() - at)), at);
    large.merge(part);
  }
  CHECK(large.finish("U8", Shape{200, 1000}).text() == "xxh3-128-blocks:e5c4afe5dfa8681f787be5f194fece5f");
}

TEST_CASE("every bit of a block counts") {
  std::vector<std::byte> bytes(1100);
  const auto hash = [&] {
    BlockSum sum;
    sum.update(bytes, 0);
    return sum.finish("U8", Shape{bytes.size()});
  };
  std::vector<Hash> hashes{hash()};
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] = std::byte{1} << (bit % 8);
    hashes.push_back(hash());
    bytes[bit / 8] = {};
  }
  std::ranges::sort(hashes);
  CHECK(std::ranges::adjacent_find(hashes) == hashes.end());
}

TEST_CASE("a pattern of one value among zeros is not distinctive, however it is cut") {
  for (const std::size_t slab_length : {16, 64, 256}) {
    std::vector<float> values(256);
    CHECK_FALSE(is_distinctive(values, slab_length));
    for (std::size_t i = 0; i < values.size(); i += 3) values[i] = 1;
    CHECK_FALSE(is_distinctive(values, slab_length));
    values.back() = 2;
    CHECK(is_distinctive(values, slab_length));
  }
}

TEST_CASE("sixteen different values are distinctive, and fewer are not") {
  std::vector<float> values(16);
  std::iota(values.begin(), values.end(), 1.0F);
  CHECK(is_distinctive(values, 16));
  values[1] = values[0];
  CHECK_FALSE(is_distinctive(values, 16));
}

}  // namespace
}  // namespace lens::content
