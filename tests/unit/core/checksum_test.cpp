// Checksums, put together from what the workers read.
#include "memory.hpp"
#include "scan/crc.hpp"
#include "scan/storage_scan.hpp"
#include "support.hpp"

namespace lens::core {
namespace {

using lens::Catalog;
using File = lens::Source;

std::byte* bytes_of(std::string& text) { return reinterpret_cast<std::byte*>(text.data()); }

TEST_CASE("a flipped bit anywhere in a storage is one mismatch, whichever views cover it") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    std::string file = random.bytes(200'000);
    const std::uint32_t crc = fingerprint(file);
    if (seed % 2 == 1) file[random.below(file.size())] ^= 1;
    const auto describe = [&](const File& source, Catalog& catalog) {
      const StorageId storage = catalog.add({source, 0, file.size(), LENS_CHECKSUM_CRC32, crc});
      for (const char* name : {"a", "b", "c", "d"})
        catalog.add({name, LENS_U8, {1 + random.below(50'000)}, {{storage, {random.below(150'000)}}}});
    };
    const Checkpoint checkpoint = scan_memory(file, describe);
    REQUIRE(checkpoint.findings.size() == seed % 2);
    CHECK(checkpoint.bytes_checksummed == (seed % 2 == 0 ? file.size() : 0));
    if (seed % 2 == 1) CHECK(checkpoint.findings[0].rule == "checksum-mismatch");
  }
}

TEST_CASE("CRCs match their check values, and join at any cut") {
  std::string digits = "123456789";
  CHECK(crc_extend(LENS_CHECKSUM_CRC32, 0, bytes_of(digits), 9) == 0xCBF43926);
  CHECK(crc_extend(LENS_CHECKSUM_CRC32C, 0, bytes_of(digits), 9) == 0xE3069283);
  Random random(3);
  for (int round = 0; round < 200; ++round) {
    std::string data = random.bytes(random.below(round < 100 ? 20 : 70'000));
    const std::size_t cut = random.below(data.size() + 1), rest = data.size() - cut;
    for (const std::uint32_t kind : {LENS_CHECKSUM_CRC32, LENS_CHECKSUM_CRC32C}) {
      const std::uint32_t whole = crc_extend(kind, 0, bytes_of(data), data.size());
      const std::uint32_t head = crc_extend(kind, 0, bytes_of(data), cut);
      if (kind == LENS_CHECKSUM_CRC32) CHECK(whole == fingerprint(data));
      CHECK(crc_extend(kind, head, bytes_of(data) + cut, rest) == whole);
      CHECK(crc_join(kind, head, crc_extend(kind, 0, bytes_of(data) + cut, rest), rest) == whole);
    }
  }
}

TEST_CASE("a checksum is put together from segments in any order, with gaps and overlaps") {
  Random random(4);
  const std::string data = random.bytes(1000);
  const Checkpoint checkpoint = scan_memory(data, [&](const File& file, Catalog&) {
    for (int round = 0; round < 200; ++round) {
      Storage storage(detail::to_c(lens::Storage{file, 0, 1000, LENS_CHECKSUM_CRC32, fingerprint(data)}), Plugin{});
      StorageScan scan(storage);
      scan.add_view(true);
      scan.open();
      for (std::uint64_t left = random.below(30); left > 0; --left) {
        const std::uint64_t begin = random.below(19) * 50, length = 50 + random.below(2) * 50;
        scan.add({begin, begin + length, fingerprint(data.substr(begin, length))});
      }
      Buffer scratch;
      scan.finish_view(scratch);
      CHECK(scan.result().verdict == ChecksumResult::Verdict::proven);
    }
  });
  CHECK(checkpoint.failures.empty());
}

}  // namespace
}  // namespace lens::core
