// From a format's description to the elements that analyzers see.
#include <array>
#include <numeric>

#include "lib/codecs/codecs.hpp"
#include "memory.hpp"
#include "model/geometry.hpp"
#include "scan/slabs.hpp"
#include "support.hpp"

namespace lens::core {
namespace {

using lens::Catalog;
using File = lens::Source;

lens::Shape sdk_shape(const Shape& shape) { return {shape.begin(), shape.end()}; }

template <class Visit>
void for_each_index(const Shape& extent, Visit visit) {
  Shape index(extent.size());
  for (std::uint64_t left = element_count(extent); left > 0; --left) {
    visit(index);
    for (std::size_t axis = index.size(); axis-- > 0 && ++index[axis] == extent[axis];) index[axis] = 0;
  }
}

Shape random_shape(Random& random, std::uint64_t max_rank, std::uint64_t max_size) {
  Shape shape(random.below(max_rank + 1));
  for (std::uint64_t& size : shape) size = 1 + random.below(max_size);
  return shape;
}

// Permuted, with steps, gaps and repeats.
lens::Shape random_strides(Random& random, const Shape& extent) {
  lens::Shape order(extent.size()), strides(extent.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random.below(2) == 0) random.shuffle(order);
  std::uint64_t stride = random.below(4) == 0 ? 2 : 1;
  for (const std::uint64_t axis : order) {
    if (random.below(10) == 0) continue;
    strides[axis] = stride;
    stride = stride * extent[axis] + (random.below(4) == 0 ? random.below(stride < 4 ? 900 : 9) : 0);
  }
  return strides;
}

std::vector<Box> random_shards(Random& random, const Shape& shape) {
  std::vector<Box> boxes{{Shape(shape.size()), shape}};
  for (std::uint64_t cuts = shape.empty() ? 0 : random.below(5); cuts > 0; --cuts) {
    Box& box = boxes[random.below(boxes.size())];
    const std::size_t axis = random.below(shape.size());
    Box rest = box;
    box.extent[axis] = random.below(box.extent[axis] + 1);
    rest.origin[axis] += box.extent[axis];
    rest.extent[axis] -= box.extent[axis];
    boxes.push_back(rest);
  }
  random.shuffle(boxes);
  return boxes;
}

// One tensor, stored in any way that the SDK can describe, and what an element-by-element read of it gives.
class RandomTensor {
 public:
  RandomTensor(Random& random, Shape shape, lens_dtype dtype)
      : shape_(std::move(shape)), dtype_(dtype), expected_(element_count(shape_) * traits(dtype).bytes, '\0') {
    for (const Box& box : random_shards(random, shape_)) add_shard(random, box);
  }

  void check(unsigned workers) const {
    const auto describe_all = [&](const File& file, Catalog& catalog) {
      lens::TensorSpec tensor{"t", dtype_, sdk_shape(shape_)};
      for (const Shard& shard : shards_) tensor.pieces.push_back(describe(shard, file, catalog));
      catalog.add(tensor);
    };
    for (const Distance distance : {Distance::local, Distance::remote}) {
      const Hooks hooks{.reads_whole = true};
      const Checkpoint checkpoint = scan_memory(file_, describe_all, workers, distance, &hooks);
      REQUIRE(checkpoint.findings.empty());
      REQUIRE(checkpoint.tensors.at(0).metrics.values() == std::vector<double>(3, fingerprint(expected_)));
      CHECK(checkpoint.bytes_checksummed == viewed_bytes_);
    }
  }

 private:
  struct Shard {
    Box box;
    lens::Layout layout;
    bool big_endian, compressed, deferred;
    std::uint64_t offset = 0, stored_bytes = 0, plain_bytes = 0, crc = 0;
  };

  void add_shard(Random& random, const Box& box) {
    const std::size_t width = traits(dtype_).bytes;
    Shard shard{box,
                {random.below(7), random_strides(random, box.extent)},
                random.below(3) == 0,
                random.below(4) == 0,
                random.below(3) == 0};
    const Shape strides(shard.layout.stride_elements.begin(), shard.layout.stride_elements.end());
    const std::string plain =
        random.bytes(shard.layout.offset_bytes + span_elements(box.extent, strides) * width + random.below(5));
    const std::size_t flip = !shard.big_endian ? 0 : (dtype_ == LENS_C128 ? width / 2 : width) - 1;
    for_each_index(box.extent, [&](const Shape& index) {
      std::uint64_t from = 0, to = 0;
      for (std::size_t axis = 0; axis < index.size(); ++axis) {
        from += index[axis] * strides[axis];
        to = to * shape_[axis] + box.origin[axis] + index[axis];
      }
      for (std::size_t i = 0; i < width; ++i)
        expected_[to * width + i] = plain[shard.layout.offset_bytes + from * width + (i ^ flip)];
    });
    shard.offset = file_.size();
    file_ += shard.compressed ? deflated(plain) : plain;
    shard.stored_bytes = file_.size() - shard.offset;
    shard.plain_bytes = plain.size();
    shard.crc = fingerprint(plain);
    if (element_count(box.extent) > 0) viewed_bytes_ += plain.size();
    shards_.push_back(shard);
  }

  static lens::Piece describe(const Shard& shard, const File& file, Catalog& catalog) {
    const auto locate = [=] {
      File source = file.slice(shard.offset, shard.stored_bytes);
      if (shard.compressed) source = source.decode(codecs::deflate(), shard.plain_bytes);
      const std::uint32_t flags = shard.big_endian ? std::uint32_t{LENS_STORAGE_BIG_ENDIAN} : 0;
      return lens::Location{{source, 0, shard.plain_bytes, LENS_CHECKSUM_CRC32, shard.crc, flags}, shard.layout};
    };
    const lens::Shape origin = sdk_shape(shard.box.origin), extent = sdk_shape(shard.box.extent);
    if (shard.deferred) return {catalog.add({file, shard.offset, shard.stored_bytes}, locate), {}, origin, extent};
    return {catalog.add(locate().storage), shard.layout, origin, extent};
  }

  Shape shape_;
  lens_dtype dtype_;
  std::string expected_;
  std::string file_;
  std::vector<Shard> shards_;
  std::uint64_t viewed_bytes_ = 0;
};

TEST_CASE("any sharding, layout, byte order and compression gives the elements of a naive read") {
  constexpr std::array<lens_dtype, 5> dtypes{LENS_U8, LENS_BF16, LENS_F32, LENS_I64, LENS_C128};
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Shape shape = seed % 10 == 0 ? random_shape(random, 2, 250) : random_shape(random, 5, 5);
    RandomTensor(random, shape, dtypes[random.below(dtypes.size())]).check(1);
  }
}

TEST_CASE("so do tensors of several slabs, for any number of workers") {
  std::uint64_t seed = 0;
  for (const Shape& shape : {Shape{1499, 1501}, Shape{7, 311, 1013}, Shape{31, 70001}, Shape{1, 2200001}}) {
    CAPTURE(++seed);
    Random random(seed);
    const RandomTensor tensor(random, shape, LENS_U16);
    for (const unsigned workers : {1, 5}) tensor.check(workers);
  }
}

TEST_CASE("a packed encoding is decoded although rows and slabs start inside its blocks") {
  const Shape shape{2111, 1001};
  const std::uint64_t count = element_count(shape);
  const std::string file = Random(1).bytes(divide_up(count, 6) * 3);
  const auto decode = [](const void* in, std::size_t blocks, std::uint64_t first, void* out) {
    for (std::size_t i = 0; i < blocks * 6; ++i) {
      const unsigned nibble = static_cast<const std::uint8_t*>(in)[i / 2] >> (i % 2 * 4) & 15U;
      static_cast<std::uint8_t*>(out)[i] = static_cast<std::uint8_t>(nibble + (first + i) % 101);
    }
  };
  std::string expected(count + 6, '\0');
  decode(file.data(), divide_up(count, 6), 0, expected.data());
  const auto describe = [&](const File& source, Catalog& catalog) {
    catalog.add({"t",
                 LENS_U8,
                 sdk_shape(shape),
                 {{catalog.add({source, 0, file.size()})}},
                 "U4",
                 lens::Encoding{6, 3, decode}});
  };
  CHECK(scan_memory(file, describe, 3).tensors.at(0).metrics.values().at(0) == fingerprint(expected.substr(0, count)));
}

TEST_CASE("a read callback serves a tensor, and its failure costs that tensor alone") {
  const std::string data = Random(2).bytes(5'000'000);
  const auto failing = [&](lens_status status) {
    return [&data, status](std::uint64_t first, std::size_t count, void* out) {
      if (status != LENS_OK && first > LENS_MAX_SLAB_ELEMENTS) throw Error(status, "at " + std::to_string(first));
      data.copy(static_cast<char*>(out), count, first);
    };
  };
  const auto describe = [&](const File&, Catalog& catalog) {
    for (const lens_status status : {LENS_OK, LENS_DAMAGED, LENS_UNSUPPORTED, LENS_UNAVAILABLE})
      catalog.add({.name = std::to_string(status), .dtype = LENS_U8, .shape = {data.size()}, .read = failing(status)});
  };
  for (const unsigned workers : {1, 2, 8}) {
    const Checkpoint checkpoint = scan_memory("x", describe, workers);
    CHECK(checkpoint.tensors[0].metrics.values().at(0) == fingerprint(data));
    CHECK(checkpoint.tensors[1].state == TensorState::lost);
    CHECK(checkpoint.tensors[2].state == TensorState::undecodable);
    CHECK(checkpoint.tensors[3].state == TensorState::unavailable);
    CHECK(checkpoint.failures.size() == 1);
    REQUIRE(checkpoint.findings.size() == 1);
    CHECK(checkpoint.findings[0].message == "at " + std::to_string(LENS_MAX_SLAB_ELEMENTS + LENS_MAX_BLOCK_ELEMENTS));
  }
}

TEST_CASE("slabs and blocks cover a tensor once, in whole rows or within one row") {
  for (const Shape& shape :
       {Shape{}, Shape{0, 5}, Shape{5, 0}, Shape{3'000'000, 1}, Shape{5000, 4097}, Shape{70, 65536}, Shape{70, 65537},
        Shape{3, 2097152}, Shape{3, 2097153}, Shape{2, 2, 9'000'001}}) {
    const std::uint64_t count = element_count(shape), row = shape.empty() ? 1 : shape.back();
    const Slabs slabs(shape, count);
    std::uint64_t at = 0;
    bool fits = slabs.count() > 0;
    for (std::uint64_t i = 0; i < slabs.count(); ++i) {
      const Range slab = slabs.slab(i);
      fits = fits && slab.first == at && slab.count <= LENS_MAX_SLAB_ELEMENTS;
      while (fits && at < slab.end()) {
        const Range block = slabs.block_at(at, slab);
        fits = block.count > 0 && block.count <= LENS_MAX_BLOCK_ELEMENTS && block.end() <= slab.end() &&
               (row <= LENS_MAX_BLOCK_ELEMENTS ? block.end() % row == 0 : at / row == (block.end() - 1) / row);
        at = block.end();
      }
    }
    CHECK_MESSAGE((fits && at == count), count, " elements in rows of ", row);
  }
}

TEST_CASE("the boxes of a range hold its elements in order, and overlaps are found as by counting") {
  Random random(6);
  for (int round = 0; round < 500; ++round) {
    const Shape shape = random_shape(random, 4, 5), strides = dense_strides(shape);
    const auto elements_of = [&](const std::vector<Box>& boxes) {
      Shape elements;
      for (const Box& box : boxes) {
        const auto start = std::inner_product(strides.begin(), strides.end(), box.origin.begin(), std::uint64_t{0});
        for_each_index(box.extent, [&](const Shape& index) {
          elements.push_back(std::inner_product(strides.begin(), strides.end(), index.begin(), start));
        });
      }
      return elements;
    };
    const std::uint64_t count = element_count(shape), first = random.below(count);
    Shape expected(random.below(count - first + 1));
    std::iota(expected.begin(), expected.end(), first);
    std::vector<Box> boxes = boxes_of_range(first, expected.size(), shape);
    CHECK(elements_of(boxes) == expected);
    const std::uint64_t extra = random.below(count);
    boxes.push_back({coordinates_of(extra, shape), Shape(shape.size(), 1)});
    CHECK(any_overlap(boxes) == contains(expected, extra));
  }
}

TEST_CASE("a description that does not add up is a finding, and the other tensors are still read") {
  constexpr std::uint64_t huge = std::uint64_t{1} << 62;
  const auto rule_for = [](const Shape& shape, const std::vector<lens::Piece>& pieces) {
    const Checkpoint checkpoint = scan_memory(std::string(64, 'x'), [&](const File& file, Catalog& catalog) {
      for (const lens::Storage& storage : {lens::Storage{file, 0, 64}, {file, 32, 64}, {file, unknown - 1, 64}})
        catalog.add(storage);
      catalog.add({"bad", LENS_F32, sdk_shape(shape), pieces});
      catalog.add({"good", LENS_U8, {64}, {{0}}});
    });
    CHECK(checkpoint.tensors.at(0).state == TensorState::lost);
    CHECK(checkpoint.tensors.at(1).state == TensorState::read);
    REQUIRE(checkpoint.findings.size() == 1);
    CHECK(checkpoint.findings[0].tensors == std::vector<std::string>{"bad"});
    return checkpoint.findings[0].rule;
  };
  CHECK(rule_for({4}, {}) == "missing-tensor");
  CHECK(rule_for({4}, {{0, {}, {0}, {2}}, {0, {}, {3}, {1}}}) == "missing-tensor");
  CHECK(rule_for({4}, {{0, {}, {0}, {2}}, {0, {}, {1}, {2}}}) == "malformed");
  CHECK(rule_for({4}, {{0}, {0}}) == "malformed");
  CHECK(rule_for({4}, {{0, {}, {1}, {4}}}) == "malformed");
  CHECK(rule_for({4}, {{0, {}, {unknown}, {4}}}) == "malformed");
  CHECK(rule_for({17}, {{0}}) == "malformed");
  CHECK(rule_for({16}, {{0, {1}}}) == "malformed");
  CHECK(rule_for({1}, {{0, {unknown}}}) == "malformed");
  CHECK(rule_for({2}, {{0, {0, {16}}}}) == "malformed");
  CHECK(rule_for({5}, {{0, {0, {huge}}}}) == "malformed");
  CHECK(rule_for({2, 2}, {{0, {0, {1}}}}) == "malformed");
  CHECK(rule_for({huge}, {{0}}) == "malformed");
  CHECK(rule_for({huge, 4}, {{0}}) == "malformed");
  CHECK(rule_for({4}, {{1}}) == "truncated");
  CHECK(rule_for({4}, {{2}}) == "truncated");
}

TEST_CASE("only equal views are tied, and a view that repeats without bound is refused unread") {
  const Checkpoint checkpoint = scan_memory(Random(7).bytes(32), [](const File& file, Catalog& catalog) {
    const StorageId storage = catalog.add({file, 0, 32});
    catalog.add({"first", LENS_F32, {2, 2}, {{storage}}});
    catalog.add({"tied", LENS_F32, {2, 2}, {{storage, {0, {2, 1}}}}});
    catalog.add({"transposed", LENS_F32, {2, 2}, {{storage, {0, {1, 2}}}}});
    catalog.add({"shifted", LENS_F32, {2, 2}, {{storage, {4}}}});
    catalog.add({"retyped", LENS_I32, {2, 2}, {{storage}}});
    catalog.add({"endless", LENS_F32, {std::uint64_t{1} << 40}, {{storage, {0, {0}}}}});
  });
  for (const Tensor& tensor : checkpoint.tensors) {
    CAPTURE(tensor.name);
    CHECK(tensor.alias_of == (tensor.name == "tied" ? 0 : no_tensor));
    CHECK(tensor.state == (tensor.name == "endless" ? TensorState::undecodable : TensorState::read));
  }
  CHECK(checkpoint.tensors[1].metrics.values() == checkpoint.tensors[0].metrics.values());
}

}  // namespace
}  // namespace lens::core
