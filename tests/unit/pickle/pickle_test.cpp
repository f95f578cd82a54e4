#include <doctest/doctest.h>

#include <random>

#include "fixtures/pth/fixture.hpp"
#include "lib/codecs/memory_source.hpp"
#include "lib/pickle/bytes.hpp"
#include "lib/pickle/document.hpp"

namespace {

using namespace std::string_literals;
using pickle::Kind;
using pickle::Node;

struct Loaded {
  explicit Loaded(const std::string& bytes, const pickle::Document::BuildHook& hook = nullptr)
      : memory(bytes), input(memory.source(), 0), root(document.load(input, hook)) {}

  codecs::MemorySource memory;
  pickle::Input input;
  pickle::Document document;
  const Node& root;
};

std::string written_with(int protocol) { return fixture("protocol" + std::to_string(protocol) + ".pkl"); }
lens_status status_of_loading(const std::string& bytes) {
  return status_of([&] { const Loaded loaded(bytes); });
}

}  // namespace

TEST_CASE("every protocol gives the same values") {
  for (int protocol = 0; protocol <= 5; ++protocol) {
    CAPTURE(protocol);
    const Loaded loaded(written_with(protocol) + "rest");
    const Node& root = loaded.root;
    CHECK(loaded.input.position() == written_with(protocol).size());
    const std::vector<std::int64_t> integers{0, 255, 65535, -1, INT32_MIN, std::int64_t{1} << 40, INT64_MIN};
    for (std::size_t i = 0; i < integers.size(); ++i) CHECK(root.find("integers")[i].integer() == integers[i]);
    CHECK(root.find("integers")[7].is(Kind::big_integer));
    CHECK(root.find("real").number() == -2.5e-7);
    CHECK((root.find("flags")[0].is_true() && root.find("flags")[1].is(Kind::boolean)));
    CHECK(std::string(root.find("text").text()) == "a\n\\é€😀");
    CHECK(pickle::Bytes::of(root.find("bytes")).value().loaded() == "\0\x80\xFF"s);
    CHECK(&root.find("shared")[0] == &root.find("shared")[1]);
    CHECK(&root.find("cycle")[0] == &root.find("cycle"));
    CHECK(root.find("ordered").find("a").integer() == 1);
    CHECK(root.find("args").attribute("lr").integer() == 3);
  }
}

TEST_CASE("long bytes are addressed, not copied") {
  const Loaded loaded(written_with(4));
  const auto bytes = pickle::Bytes::of(loaded.root.find("long")).value();
  CHECK(!bytes.loaded());
  CHECK(bytes.stored_bytes() == 256 * 17);
  CHECK(loaded.memory.source().read(bytes.offset_bytes(), 3) == "\0\1\2"s);
}

TEST_CASE("opcodes that Python 3 seldom writes") {
  CHECK(Loaded("S'a\\x41\\101\\n\\q'\n.").root.text() == "aAA\n\\q"s);
  CHECK(Loaded("U\2ab.").root.text() == "ab"s);
  CHECK(Loaded("(K\1im\nC\n.").root.callable().path() == "m.C"s);
  CHECK(Loaded("(cm\nC\nK\5o.").root.arguments()[0].integer() == 5);
  CHECK(Loaded("cm\nC\n)}\x92.").root.callable().name() == "C"s);
  CHECK(Loaded("K\1(K\2K\0031(020."s).root.integer() == 1);
  CHECK(Loaded("Pkey\n.").root.persistent_id().text() == "key"s);
  CHECK(Loaded("\x82\7.").root.name() == "7"s);
  CHECK(Loaded("\x8F(K\1K\2\x90.").root.items().size() == 2);
  CHECK(Loaded("(K\1\x91.").root.is(Kind::set));
  CHECK(Loaded("K\7r\xFF\xFF\xFF\x7F"
               "0j\xFF\xFF\xFF\x7F.")
            .root.integer() == 7);
  CHECK(Loaded("\x96\1\0\0\0\0\0\0\0x\x98."s).root.text() == "x"s);
  CHECK(status_of_loading("\x97.") == LENS_UNSUPPORTED);
  CHECK(status_of_loading("\x80\6N.") == LENS_UNSUPPORTED);
}

TEST_CASE("a hook at BUILD can consume bytes between opcodes") {
  std::string spliced;
  const Loaded loaded("cm\nC\n)\x81}bRAWK\2\x86.", [&](const Node&, pickle::Input& input) { spliced = input.take(3); });
  CHECK(spliced == "RAW");
  CHECK(loaded.root[1].integer() == 2);
}

TEST_CASE("broken pickles are damage") {
  for (const char* bytes : {".", "h\1.", "K\1(\x85.", "K\1K\2a.", "}(K\1u.", "t.", "\xFF", "NN\x93.", "Ix\n.",
                            "\x8E\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF."}) {
    CHECK(status_of_loading(bytes) == LENS_DAMAGED);
  }
}

TEST_CASE("cuts end early, and changed bytes never fail the reader") {
  std::mt19937 random(1);
  for (int protocol = 0; protocol <= 5; ++protocol) {
    const std::string bytes = written_with(protocol);
    for (int round = 0; round < 500; ++round) {
      // The long string in the middle would take most of the changes.
      const std::size_t at = (bytes.size() - 200 + random() % 400) % bytes.size();
      CHECK_THROWS_AS(Loaded(bytes.substr(0, at)), pickle::EndsEarly);
      std::string changed = bytes;
      changed[at] = static_cast<char>(random());
      CHECK(status_of_loading(changed) != LENS_FAILED);
    }
  }
}
