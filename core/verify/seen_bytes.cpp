#include "verify/seen_bytes.hpp"

#include "scan/crc.hpp"

#include "support/monitor.hpp"

namespace lens::core {
namespace {

std::uint32_t crc_of_range(FileSource& file, std::uint64_t offset, std::uint64_t length) {
  std::uint32_t crc = 0;
  Buffer buffer;
  read_in_steps(
      file, offset, std::min(length, file.size() - offset), buffer,
      [&](const std::byte* bytes, std::size_t count) { crc = crc_extend(LENS_CHECKSUM_CRC32C, crc, bytes, count); });
  return crc;
}

}  // namespace

void read_in_steps(FileSource& file, std::uint64_t offset, std::uint64_t length, Buffer& buffer,
                   const std::function<void(const std::byte* bytes, std::size_t count)>& take) {
  // A remote range that was not planned is a request for each step.
  const std::uint64_t step_bytes = file.is_remote() ? 4 << 20 : 256 << 10;
  for (std::uint64_t done = 0; done < length; done += step_bytes) {
    throw_if_cancelled();
    const std::size_t count = std::min(step_bytes, length - done);
    file.read(offset + done, buffer.reserve(count), count);
    take(buffer.data(), count);
  }
}

bool is_known_to_be_lost(const Checkpoint& checkpoint, std::string_view file) {
  constexpr std::array<std::string_view, 4> losses{rule_id::truncated, rule_id::empty_file, rule_id::not_a_checkpoint,
                                                   rule_id::missing_shard};
  return std::ranges::any_of(checkpoint.findings, [&](const Finding& finding) {
    return finding.file == file && contains(losses, finding.rule);
  });
}

void key_mismatches_by_content(Checkpoint& checkpoint) {
  for (Finding& finding : checkpoint.findings) {
    if (finding.rule != rule_id::checksum_mismatch || finding.length == unknown) continue;
    for (FileSource* file : checkpoint.open->targets.open_files()) {
      if (file->name() == finding.file && finding.offset < file->size())
        finding.key += fmt::format("@{:08x}", crc_of_range(*file, finding.offset, finding.length));
    }
  }
}

}  // namespace lens::core
