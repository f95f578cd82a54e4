#include "lib/encoding/encoding.hpp"

#include <doctest/doctest.h>

namespace encoding {
namespace {

using namespace std::string_literals;

TEST_CASE("every form of Unicode gives the same text") {
  for (const std::string& bytes :
       {"{}é😀"s, "\uFEFF{}é😀"s, "\xFF\xFE{\0}\0\xE9\0\x3D\xD8\0\xDE"s, "\xFE\xFF\0{\0}\0\xE9\xD8\x3D\xDE\0"s,
        "{\0}\0\xE9\0\x3D\xD8\0\xDE"s, "\xFF\xFE\0\0{\0\0\0}\0\0\0\xE9\0\0\0\0\xF6\1\0"s}) {
    CHECK(to_utf8(bytes) == "{}é😀");
  }
}

TEST_CASE("other bytes stay, and so do zeros") {
  for (const std::string& bytes : {""s, "1"s, "caf\xE9 au lait"s, "\xEF\xBB"s, "{}  \0"s, "\0\0\0\0{}"s}) {
    CHECK(to_utf8(bytes) == bytes);
  }
  CHECK(to_utf8("\uFEFF").empty());
  CHECK(to_utf8("x\0\0\0\0\0\0\0"s) == "x\0"s);
  CHECK(to_utf8("\xFF\xFEx\0\0\xDC"s) == "x\uFFFD");
}

}  // namespace
}  // namespace encoding
