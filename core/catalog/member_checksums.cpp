#include "catalog/member_checksums.hpp"

#include <isa-l/crc.h>

#include "support/parallel.hpp"

namespace lens::core {
namespace {

std::optional<Finding> verify_member(Source& file, std::uint32_t expected) {
  // A remote range that was not planned is a request for each step.
  const std::uint64_t step_bytes = file.is_remote() && !file.is_sequential() ? 4 << 20 : 256 << 10;
  Finding finding{.rule = rule_id::checksum_mismatch,
                  .message = "the file does not have the CRC-32 that the archive records, so it changed after packing",
                  .file = std::string(file.name())};
  std::uint32_t crc = 0;
  std::vector<std::byte> buffer(std::min(step_bytes, file.size()));
  try {
    for (std::uint64_t done = 0; done < file.size(); done += step_bytes) {
      const std::size_t count = std::min(step_bytes, file.size() - done);
      file.read(done, buffer.data(), count);
      crc = crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(buffer.data()), count);
    }
  } catch (const Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    return Finding{.rule = rule_id::malformed, .message = error.what(), .file = finding.file, .key = "packed"};
  }
  finding.key = fmt::format("packed:{:08x}", crc);
  return crc == expected ? std::nullopt : std::optional(finding);
}

}  // namespace

std::vector<Finding> verify_members(std::span<const lens_archive_member> declared, const Members& members,
                                    unsigned threads) {
  std::map<std::size_t, Finding> by_index;
  std::mutex mutex;
  parallel_for(declared.size(), threads, [&](std::size_t i) {
    if (declared[i].source == nullptr || declared[i].has_crc32 == 0) return;
    Source& file = members.open(members.address_of(view(declared[i].path)));
    file.hold();
    std::optional<Finding> finding = verify_member(file, declared[i].crc32);
    file.release();
    const std::lock_guard lock(mutex);
    if (finding) by_index.emplace(i, std::move(*finding));
  });
  std::vector<Finding> findings;
  for (auto& [index, finding] : by_index) findings.push_back(std::move(finding));
  return findings;
}

}  // namespace lens::core
