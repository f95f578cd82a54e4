// Compressed streams: what they give, and how often they are decoded.
#include <atomic>

#include "lib/codecs/codecs.hpp"
#include "memory.hpp"
#include "support.hpp"

namespace lens::core {
namespace {

using lens::Catalog;
using File = lens::Source;

TEST_CASE("a compressed stream reads in any order, also past the spool's memory, and a cut one is damaged") {
  Random random(5);
  std::string plain;
  while (plain.size() < 20'000'000) plain += random.bytes(50) + std::string(random.below(4000), 'x');
  const std::string packed = deflated(plain);
  const Checkpoint checkpoint = scan_memory(packed, [&](const File& file, Catalog& catalog) {
    const File decoded = file.decode(codecs::deflate());
    for (int round = 0; round < 200; ++round) {
      const std::size_t offset = random.below(round < 20 ? 500'000 : plain.size()), length = random.below(300'000);
      CHECK(fingerprint(decoded.read_some(offset, length)) == fingerprint(plain.substr(offset, length)));
    }
    CHECK(decoded.read_some(plain.size() - 3, 10).size() == 3);
    const File cut = file.slice(0, packed.size() / 2).decode(codecs::deflate(), plain.size());
    catalog.add({"t", LENS_U8, {plain.size()}, {{catalog.add({cut, 0, plain.size()})}}});
  });
  CHECK(checkpoint.tensors.at(0).state == TensorState::lost);
  CHECK(checkpoint.findings.at(0).message == "the compressed data ends early");
}

// Deflate that counts its decoders.
struct CountedCodec {
  static inline std::atomic<int> started, alive, most_alive;

  static const lens_codec* fresh() {
    started = alive = most_alive = 0;
    static const lens_codec codec{sizeof codec,
                                  [](void** state, const lens_sink* error) {
                                    ++started;
                                    most_alive = std::max<int>(most_alive, ++alive);
                                    return codecs::deflate()->create(state, error);
                                  },
                                  codecs::deflate()->step,
                                  [](void* state) {
                                    --alive;
                                    codecs::deflate()->destroy(state);
                                  },
                                  nullptr};
    return &codec;
  }
};

TEST_CASE("tensors that share a compressed stream decode it once, for any number of workers") {
  constexpr std::uint64_t count = 200, bytes = 20'000;
  const std::string plain = Random(7).bytes(count * bytes);
  const auto describe = [&](const File& file, Catalog& catalog) {
    const File decoded = file.decode(CountedCodec::fresh(), plain.size());
    for (std::uint64_t i = count; i-- > 0;)
      catalog.add({std::to_string(i), LENS_U8, {bytes}, {{catalog.add({decoded, i * bytes, bytes})}}});
  };
  for (const Tensor& tensor : scan_memory(deflated(plain), describe, 4).tensors)
    CHECK(tensor.metrics.values().at(0) == fingerprint(plain.substr(std::stoul(tensor.name) * bytes, bytes)));
  CHECK(CountedCodec::started == 1);
}

TEST_CASE("a grid of compressed chunks keeps few decoders") {
  constexpr std::uint64_t side = 500, rows = 20, columns = 4;
  const std::string chunk = deflated(std::string(side * side, 'x'));
  const auto describe = [&](const File& file, Catalog& catalog) {
    const lens_codec* codec = CountedCodec::fresh();
    std::vector<lens::Piece> pieces;
    for (std::uint64_t i = 0; i < rows * columns; ++i) {
      pieces.push_back({.storage = catalog.add({file.decode(codec, side * side), 0, side * side}),
                        .origin = {i / columns * side, i % columns * side},
                        .extent = {side, side}});
    }
    catalog.add({"t", LENS_U8, {rows * side, columns * side}, pieces});
  };
  CHECK(scan_memory(chunk, describe).tensors.at(0).metrics.values().at(0) ==
        fingerprint(std::string(rows * columns * side * side, 'x')));
  CHECK(CountedCodec::most_alive <= columns + 1);
}

TEST_CASE("many compressed columns are decoded once each, one at a time") {
  constexpr std::uint64_t height = 1500, width = 40, rows = 2, columns = 50;
  const std::string plain = Random(9).bytes(rows * height * columns * width);
  std::string bytes;
  std::vector<std::uint64_t> starts{0};
  for (std::uint64_t i = 0; i < rows * columns; ++i) {
    std::string chunk;
    for (std::uint64_t row = i / columns * height; chunk.size() < height * width; ++row)
      chunk += plain.substr((row * columns + i % columns) * width, width);
    starts.push_back((bytes += deflated(chunk)).size());
  }
  const auto describe = [&](const File& file, Catalog& catalog) {
    const lens_codec* codec = CountedCodec::fresh();
    std::vector<lens::Piece> pieces;
    for (std::uint64_t i = 0; i < rows * columns; ++i) {
      const File chunk = file.slice(starts[i], starts[i + 1] - starts[i]).decode(codec, height * width);
      pieces.push_back({.storage = catalog.add({chunk, 0, height * width}),
                        .origin = {i / columns * height, i % columns * width},
                        .extent = {height, width}});
    }
    catalog.add({"t", LENS_U8, {rows * height, columns * width}, pieces});
  };
  CHECK(scan_memory(bytes, describe, 3).tensors.at(0).metrics.values().at(0) == fingerprint(plain));
  CHECK(CountedCodec::most_alive == 1);
  CHECK(CountedCodec::started == rows * columns);
}

TEST_CASE("a stream that is longer than its declared size is damaged") {
  const auto describe = [&](const File& file, Catalog& catalog) {
    catalog.add({"t", LENS_U8, {999}, {{catalog.add({file.decode(codecs::deflate(), 999), 0, 999})}}});
  };
  CHECK(scan_memory(deflated(Random(1).bytes(999)), describe).findings.empty());
  CHECK(scan_memory(deflated(Random(1).bytes(1000)), describe).findings.at(0).rule == "malformed");
}

}  // namespace
}  // namespace lens::core
