#include "lib/zip/zip.hpp"

#include <doctest/doctest.h>

#include <memory>

#include "fixtures/pth/fixture.hpp"
#include "lib/codecs/codecs.hpp"
#include "lib/codecs/memory_source.hpp"

namespace {

using codecs::MemorySource;

std::vector<zip::Member> listed(const lens::Source& source) {
  const auto end = zip::find_end(source);
  return end ? zip::read_directory(source, *end) : std::vector<zip::Member>();
}

std::vector<zip::Member> walked(const lens::Source& source) {
  std::vector<zip::Member> members;
  for (auto member = zip::read_local_header(source, 0); member && zip::read_to_end(source, *member);
       member = zip::read_local_header(source, member->end_offset)) {
    members.push_back(*member);
  }
  return members;
}

// One byte at a time on both sides, so that every state is interrupted.
std::string decoded(const lens_codec* codec, std::string_view input) {
  void* state = nullptr;
  lens::call(codec->create, &state);
  const std::unique_ptr<void, void (*)(void*)> owner(state, codec->destroy);
  for (std::string output;;) {
    char byte = 0;
    lens_codec_step step{sizeof step, input.data(), input.empty() ? 0U : 1U, &byte, 1, 0, 0, 0};
    lens::call(codec->step, state, &step);
    input.remove_prefix(step.consumed_bytes);
    output.append(&byte, step.produced_bytes);
    if (step.consumed_bytes + step.produced_bytes == 0) return step.complete != 0 ? output : "incomplete";
  }
}

}  // namespace

TEST_CASE("a forward walk agrees with the directory, even without a size") {
  for (const char* name : {"item.pt", "deflated.zip"}) {
    const MemorySource memory(fixture(name));
    lens_source stream = *memory.source().get();
    stream.size_bytes = lens::unknown;
    const auto directory = listed(memory.source());
    const auto walk = walked(lens::Source(&stream));
    REQUIRE(directory.size() >= 2);
    REQUIRE(walk.size() == directory.size());
    for (std::size_t i = 0; i < walk.size(); ++i) {
      CHECK(walk[i].name == directory[i].name);
      CHECK(walk[i].crc == directory[i].crc);
      CHECK(walk[i].size_bytes == directory[i].size_bytes);
      CHECK(walk[i].end_offset == directory[i].end_offset);
      CHECK(walk[i].data_offset == zip::locate(memory.source(), directory[i]));
    }
  }
}

TEST_CASE("a cut archive has no directory, and yields exactly its whole members") {
  const std::string bytes = fixture("item.pt");
  const auto all = listed(MemorySource(bytes).source());
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    const MemorySource cut(bytes.substr(0, size));
    CHECK(!zip::find_end(cut.source()));
    CHECK(std::ssize(walked(cut.source())) ==
          std::ranges::count_if(all, [&](const zip::Member& member) { return member.end_offset <= size; }));
  }
}

TEST_CASE("a changed byte is at worst damage, and no member leaves the file") {
  const std::string bytes = fixture("item.pt");
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] = static_cast<char>(~changed[at]);
    const MemorySource memory(changed);
    const lens_status status = status_of([&] {
      for (const auto& member : walked(memory.source())) CHECK(member.end_offset <= bytes.size());
      for (const auto& member : listed(memory.source())) {
        CHECK(zip::locate(memory.source(), member) + member.stored_bytes <= bytes.size());
      }
    });
    CHECK((status == LENS_OK || status == LENS_DAMAGED));
  }
}

TEST_CASE("the last of two archives is not taken for the whole file") {
  const MemorySource memory(fixture("item.pt") + fixture("item.pt"));
  CHECK(status_of([&] { listed(memory.source()); }) == LENS_DAMAGED);
}

TEST_CASE("deflate") {
  const MemorySource memory(fixture("deflated.zip"));
  const zip::Member member = walked(memory.source()).at(0);
  const std::string packed = memory.source().read(member.data_offset, member.stored_bytes);
  CHECK(zip::crc32(decoded(codecs::deflate(), packed)) == member.crc);
  CHECK(decoded(codecs::deflate(), packed.substr(0, packed.size() - 2)) == "incomplete");
  CHECK(status_of([] { decoded(codecs::deflate(), "\xFF\xFF"); }) == LENS_DAMAGED);
}

TEST_CASE("zstd") {
  const std::string frame = fixture("item.pt.zst");
  CHECK(decoded(codecs::zstd(), frame + frame) == fixture("item.pt") + fixture("item.pt"));
  CHECK(decoded(codecs::zstd(), frame + frame.substr(0, 9)) == "incomplete");
  CHECK(status_of([] { decoded(codecs::zstd(), "not a frame"); }) == LENS_DAMAGED);
}

TEST_CASE("latin1") {
  CHECK(decoded(codecs::latin1(), "a\xC2\x80\xC3\xBF") == "a\x80\xFF");
  CHECK(decoded(codecs::latin1(), "a\xC2") == "incomplete");
  CHECK(status_of([] { decoded(codecs::latin1(), "€"); }) == LENS_DAMAGED);
}
