#include <doctest/doctest.h>

#include <fstream>
#include <iterator>
#include <memory>

#include "formats/dcp/ends.hpp"
#include "formats/dcp/megatron.hpp"
#include "formats/dcp/metadata.hpp"
#include "lib/codecs/memory_source.hpp"

namespace {

std::string fixture(const std::string& path) {
  std::ifstream file(LENS_FIXTURES "/dcp/" + path, std::ios::binary);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

dcp::Plan plan_of(const std::string& metadata) { return dcp::read_metadata(codecs::MemorySource(metadata).source()); }

// Decodes as the host does, in steps of the given size.
std::string decode(std::string_view input, std::size_t step_bytes) {
  const lens_codec* codec = dcp::checked_zstd();
  void* created = nullptr;
  lens::call(codec->create, &created);
  const std::unique_ptr<void, void (*)(void*)> state(created, codec->destroy);
  std::string output;
  std::string block(step_bytes, '\0');
  for (lens_codec_step step{}; step.complete == 0;) {
    step = {sizeof step, input.data(), std::min(input.size(), step_bytes), block.data(), block.size(), 0, 0, 0};
    lens::call(codec->step, state.get(), &step);
    if (step.consumed_bytes + step.produced_bytes == 0) break;
    input.remove_prefix(step.consumed_bytes);
    output.append(block, 0, step.produced_bytes);
  }
  return output;
}

}  // namespace

TEST_CASE("the metadata places a chunk") {
  const dcp::Plan plan = plan_of(fixture("zstd/.metadata"));
  REQUIRE(plan.tensors.size() == 1);
  CHECK(plan.tensors[0].spec.shape == lens::Shape{60, 40});
  const dcp::Item& item = plan.tensors[0].chunks.at(0).item;
  CHECK(item.coding == dcp::Coding::zstd_archive);
  CHECK(item.length_bytes == fixture("zstd/" + plan.files.at(item.file).path).size());
}

TEST_CASE("every cut of the metadata is truncated") {
  const std::string whole = fixture("plain/.metadata");
  for (std::size_t length = 1; length < whole.size(); ++length) {
    CHECK(plan_of(whole.substr(0, length)).findings.at(0).rule == "truncated");
  }
}

TEST_CASE("the checked stream is the plain item, in steps of any size") {
  const std::string plain = fixture("plain/__0_0.distcp");
  const std::string compressed = fixture("zstd/__0_0.distcp");
  for (const std::size_t step_bytes : {1U, 7U, 4096U, 1U << 20}) {
    const bool is_same = decode(compressed, step_bytes) == plain;
    CHECK(is_same);
  }
  CHECK_THROWS_AS(decode(compressed.substr(0, compressed.size() - 1), 4096), lens::Error);
  CHECK_THROWS_AS(decode(compressed + "more", 4096), lens::Error);
}

TEST_CASE("an erased CRC does not pass for one that was never recorded") {
  std::string item = fixture("plain/__0_0.distcp");
  CHECK_NOTHROW(dcp::check_ends(codecs::MemorySource(item).source()));
  item.replace(item.find("PK\7\b", item.find("/data/0")) + 4, 4, 4, '\0');
  CHECK_THROWS_AS(dcp::check_ends(codecs::MemorySource(item).source()), lens::Error);
}

TEST_CASE("a stack is split only if each chunk lies in one layer") {
  dcp::Plan plan;
  plan.tensors.push_back({{.name = "layers.w", .shape = {2, 4}}, nullptr, {{{1, 0}, {1, 4}, {}}}});
  plan.tensors.push_back({{.name = "layers.v", .shape = {2, 4}}, nullptr, {{{0, 0}, {2, 4}, {}}}});
  plan.tensors.push_back({{.name = "layers.3.u", .shape = {1, 4}}, nullptr, {{{0, 0}, {1, 4}, {}}}});
  dcp::megatron::unstack(plan);
  std::string listed;
  for (const dcp::Tensor& tensor : plan.tensors) {
    listed += tensor.spec.name + ':' + std::to_string(tensor.chunks.size()) + ' ';
  }
  CHECK(listed == "layers.0.w:0 layers.1.w:1 layers.v:1 layers.3.u:1 ");
}

TEST_CASE("padding between the chunks of a flat buffer is closed") {
  dcp::Plan plan;
  plan.tensors.push_back({{.name = "optimizer.distributed.dp_group_idx_0.exp_avg", .shape = {32}},
                          nullptr,
                          {{{16}, {10}, {}}, {{0}, {12}, {}}}});
  dcp::megatron::unstack(plan);
  CHECK(plan.tensors[0].spec.shape == lens::Shape{22});
  CHECK(plan.tensors[0].chunks[1].origin == lens::Shape{12});
}
