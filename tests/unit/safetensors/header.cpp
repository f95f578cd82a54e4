#include "lib/safetensors/header.hpp"

#include <doctest/doctest.h>

#include <fstream>
#include <iterator>
#include <random>

namespace {

using safetensors::Header;
using Names = std::vector<std::string>;

Header read(std::string bytes, std::uint64_t offset = 0) {
  lens_source source{};
  source.host_data = &bytes;
  source.name = lens::to_c("memory");
  source.size_bytes = bytes.size();
  source.read = [](const lens_source* self, uint64_t at, void* out, size_t length, size_t* count, const lens_sink*) {
    const auto& content = *static_cast<const std::string*>(self->host_data);
    *count = at < content.size() ? content.copy(static_cast<char*>(out), length, at) : 0;
    return lens_status{LENS_OK};
  };
  return safetensors::read_header(lens::Source(&source), offset);
}

std::string fixture() {
  std::ifstream file(LENS_FIXTURES "/safetensors/small.safetensors", std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string file_of(const std::string& json, std::size_t data_bytes) {
  std::string bytes;
  for (int i = 0; i < 8; ++i) bytes += static_cast<char>(json.size() >> 8 * i);
  return bytes + json + std::string(data_bytes, '\1');
}

// A header with the sound tensor "a" in bytes 0 to 4, and a tensor "b".
std::string beside_a(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]},"b":{"dtype":")" + dtype + R"(","shape":)" + shape +
         R"(,"data_offsets":)" + offsets + "}}";
}

Names sound_names(const Header& header) {
  Names names;
  for (const auto& entry : header.entries) {
    if (!entry.is_lost) names.push_back(entry.name);
  }
  return names;
}

lens::Finding only_finding(const Header& header) {
  REQUIRE(header.findings.size() == 1);
  return header.findings.front();
}

}  // namespace

TEST_CASE("a real file is read in data order, at any offset") {
  for (const std::size_t offset : {0, 13}) {
    const Header header = read(std::string(offset, 'x') + fixture(), offset);
    CHECK(header.findings.empty());
    REQUIRE(sound_names(header) == Names{"step", "weight", "bias", "packed"});
    CHECK(header.entries[1].shape == lens::Shape{2, 3});
    CHECK(header.metadata.at("format") == "pt");
    CHECK(fixture().at(header.data_offset - offset) == 7);
  }
}

TEST_CASE("F4 has its first value in the low nibble") {
  const Header header = read(fixture());
  const lens::TensorSpec tensor = safetensors::tensor_of(header.entries.back());
  CHECK(tensor.shape == lens::Shape{1, 4});
  std::array<float, 4> values{};
  tensor.encoding.value().decode(fixture().data() + header.data_offset + header.entries.back().begin, 2, 0, &values);
  CHECK(values == std::array{0.5F, 1.0F, 6.0F, -6.0F});
}

TEST_CASE("a bad entry is one finding, and its neighbour survives") {
  for (const std::string& json :
       {beside_a("F32", "[2]", "[4,8]"), beside_a("U8", "[-4]", "[4,8]"), beside_a("U8", "[4.0]", "[4,8]"),
        beside_a("U8", "[4]", "[8,4]"), beside_a("U8", "[4]", "[4]"), beside_a("F4", "[7]", "[4,8]"),
        beside_a("U8", "[4294967296,4294967296]", "[4,8]"), beside_a("Q3", "[4]", "[4,18446744073709551615]")}) {
    CAPTURE(json);
    const Header header = read(file_of(json, 8));
    CHECK(only_finding(header).tensors == Names{"b"});
    CHECK(sound_names(header) == Names{"a"});
  }
}

TEST_CASE("overlaps, gaps and trailing bytes are located") {
  const std::uint64_t data = 8 + beside_a("U8", "[4]", "[4,8]").size();
  const auto range_of = [&](const char* offsets, std::size_t data_bytes) {
    const lens::Finding finding = only_finding(read(file_of(beside_a("U8", "[4]", offsets), data_bytes)));
    return lens::Shape{finding.offset_bytes - data, finding.length_bytes};
  };
  CHECK(range_of("[3,7]", 7) == lens::Shape{3, 1});
  CHECK(range_of("[5,9]", 9) == lens::Shape{4, 1});
  CHECK(range_of("[4,8]", 11) == lens::Shape{8, 3});
}

TEST_CASE("F6 and unknown dtypes are undecodable, not damage") {
  for (const char* dtype : {"F6_E2M3", "F6_E3M2", "U3", "C128"}) {
    const Header header = read(file_of(beside_a(dtype, "[4]", "[4,7]"), 7));
    CHECK(header.findings.empty());
    CHECK(safetensors::tensor_of(header.entries.back()).state == LENS_TENSOR_UNDECODABLE);
  }
}

TEST_CASE("deep nesting is refused") {
  const Header header = read(file_of(R"({"a":)" + std::string(1'000'000, '['), 0));
  CHECK(only_finding(header).message.find("nests") != std::string::npos);
}

TEST_CASE("a wrong length leaves no tensor to be misread") {
  for (const int change : {-40, 5}) {
    std::string bytes = fixture();
    const std::uint64_t length = safetensors::declared_length(bytes) + change;
    bytes.replace(0, 8, file_of(std::string(length, ' '), 0), 0, 8);
    const Header header = read(bytes);
    CHECK(only_finding(header).rule == "malformed");
    CHECK(sound_names(header).empty());
  }
}

TEST_CASE("every cut inside the header is truncated") {
  const std::string bytes = fixture();
  for (std::size_t size = 0, end = read(bytes).data_offset; size < end; ++size) {
    CAPTURE(size);
    const Header header = read(bytes.substr(0, size));
    CHECK(only_finding(header).rule == "truncated");
    CHECK(sound_names(header).empty());
  }
}

TEST_CASE("after any changed byte, the tensors that are kept do not overlap") {
  const std::string whole = fixture();
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string bytes = whole;
    const std::size_t at = random() % bytes.size();
    bytes[at] = static_cast<char>(trial % 2 == 0 ? random() : '0' + random() % 10);
    std::uint64_t end = 0;
    for (const auto& entry : read(bytes).entries) {
      if (entry.is_lost) continue;
      REQUIRE((end <= entry.begin && entry.begin <= entry.end));
      end = entry.end;
    }
  }
}
