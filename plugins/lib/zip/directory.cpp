#include <fmt/core.h>

#include <algorithm>

#include "lib/downloads/restart.hpp"
#include "lib/zip/fields.hpp"
#include "lib/zip/zip.hpp"

namespace zip {
namespace {

constexpr std::size_t end_bytes = 22;
constexpr std::size_t locator_bytes = 20;
constexpr std::size_t end64_bytes = 56;
constexpr std::size_t entry_bytes = 46;
constexpr std::size_t max_comment_bytes = 0xFFFF;
constexpr char made_on_unix = 3;
constexpr unsigned link_mode = 0xA;
// Enough for as many tensors as the host takes, with names of 100 bytes.
constexpr std::uint64_t max_directory_bytes = 320 << 20;
constexpr std::uint64_t max_members = 2'100'000;

std::optional<End> find_end_within(const lens::Source& source, std::uint64_t tail_bytes) {
  const std::uint64_t start = source.size() - std::min(source.size(), tail_bytes);
  const std::string bytes = source.read(start, source.size() - start);
  const std::string_view tail = bytes;
  if (tail.size() < end_bytes) return std::nullopt;
  const std::size_t at = tail.rfind(end_signature, tail.size() - end_bytes);
  constexpr std::size_t zip64_bytes = end64_bytes + locator_bytes;
  if (at == std::string_view::npos || (at < zip64_bytes && start > 0)) return std::nullopt;

  End end{u16(tail, at + 10), u32(tail, at + 16), u32(tail, at + 12), start + at,
          std::min(source.size(), start + at + end_bytes + u16(tail, at + 20))};
  if (at >= zip64_bytes && tail.substr(at - locator_bytes).starts_with("PK\6\7")) {
    const std::string_view record = tail.substr(at - zip64_bytes);
    if (record.starts_with("PK\6\6")) {
      end = {u64(record, 32), u64(record, 48), u64(record, 40), start + at - zip64_bytes, end.end_offset};
    }
  }
  return end;
}

// No checksum covers these fields, and torch.load refuses an archive in which one of them has changed.
void check_zip64_records(const lens::Source& source, const End& end) {
  if (end.end_offset - end.records_offset < end64_bytes + locator_bytes + end_bytes) return;
  const std::string records = source.read(end.records_offset, end64_bytes + locator_bytes);
  if (!records.starts_with("PK\6\6")) return;
  const std::string_view locator = std::string_view(records).substr(end64_bytes);
  const bool is_one_disk = u64(records, 16) == 0 && u64(records, 24) == end.member_count && u32(locator, 16) <= 1;
  constexpr std::uint64_t unsized_bytes = 12;  // its signature, and the size itself
  if (is_one_disk && u64(records, 4) == end64_bytes - unsized_bytes && u64(locator, 8) == end.records_offset) return;
  throw lens::damaged(fmt::format("the ZIP end records are broken at byte {}", end.records_offset));
}

// Takes one entry off the front of `entries`.
Member take_entry(std::string_view& entries, std::uint64_t offset) {
  const auto broken = [&] { return lens::damaged(fmt::format("the ZIP directory is broken at byte {}", offset)); };
  if (entries.size() < entry_bytes || !entries.starts_with(directory_signature)) throw broken();
  const std::size_t name_bytes = u16(entries, 28);
  const std::size_t extra_bytes = u16(entries, 30);
  const std::size_t total_bytes = entry_bytes + name_bytes + extra_bytes + u16(entries, 32);
  const bool is_on_another_disk = u16(entries, 34) != 0 && u16(entries, 34) != 0xFFFF;
  if (entries.size() < total_bytes || is_on_another_disk) throw broken();

  Member member{.name = std::string(entries.substr(entry_bytes, name_bytes)),
                .header_offset = u32(entries, 42),
                .stored_bytes = u32(entries, 20),
                .size_bytes = u32(entries, 24),
                .crc = u32(entries, 16),
                .method = u16(entries, 10),
                .flags = u16(entries, 8),
                .is_link = entries[5] == made_on_unix && u16(entries, 40) >> 12 == link_mode};
  widen(entries.substr(entry_bytes + name_bytes, extra_bytes),
        {&member.size_bytes, &member.stored_bytes, &member.header_offset});
  if (member.method == stored && !member.is_encrypted() && member.stored_bytes != member.size_bytes) throw broken();
  entries.remove_prefix(total_bytes);
  return member;
}

// Refusing overlaps also bounds the work: no byte can belong to two members.
void set_ends(std::vector<Member>& members, std::uint64_t directory_offset) {
  if (!std::ranges::is_sorted(members, {}, &Member::header_offset)) {
    std::ranges::sort(members, {}, &Member::header_offset);
  }
  for (std::size_t i = 0; i < members.size(); ++i) {
    Member& member = members[i];
    member.end_offset = i + 1 < members.size() ? members[i + 1].header_offset : directory_offset;
    const std::uint64_t data_end = lens::checked_add(member.header_offset, member.stored_bytes);
    if (lens::checked_add(data_end, local_header_bytes + member.name.size()) > member.end_offset) {
      throw lens::damaged(fmt::format("the ZIP directory puts '{}' at byte {}, where its {} bytes do not fit",
                                      member.name, member.header_offset, member.stored_bytes));
    }
  }
}

}  // namespace

std::optional<End> find_end(const lens::Source& source) {
  if (source.size() == lens::unknown) {
    throw lens::unsupported(source.name() + " is a ZIP archive in a stream of unknown size. Decompress it first.");
  }
  if (auto end = find_end_within(source, 4096)) return end;
  return find_end_within(source, end64_bytes + locator_bytes + end_bytes + max_comment_bytes);
}

bool ends_in_zeros(const lens::Source& source) {
  return source.size() >= end_bytes &&
         source.read(source.size() - end_bytes, end_bytes).find_first_not_of('\0') == std::string::npos;
}

std::vector<Member> read_directory(const lens::Source& source, const End& end) {
  if (lens::checked_add(end.directory_offset, end.directory_bytes) != end.records_offset) {
    throw lens::damaged(fmt::format("the ZIP directory should end at byte {} but ends at byte {}",
                                    end.directory_offset + end.directory_bytes, end.records_offset));
  }
  if (end.directory_bytes > max_directory_bytes) {
    throw lens::unsupported(source.name() + " has a ZIP directory above the limit of 320 MiB. Save it in shards.");
  }
  check_zip64_records(source, end);
  const std::string bytes = source.read(end.directory_offset, end.directory_bytes);
  std::vector<Member> members;
  members.reserve(std::min<std::uint64_t>({end.member_count, bytes.size() / entry_bytes, max_members}));
  for (std::string_view entries = bytes; !entries.empty();) {
    if (members.size() == max_members) {
      throw lens::unsupported(source.name() + " has more ZIP members than the limit of 2,100,000. Save it in shards.");
    }
    members.push_back(take_entry(entries, end.records_offset - entries.size()));
  }
  // Writers without ZIP64 let the count wrap.
  if (members.size() != end.member_count && (members.size() & 0xFFFF) != end.member_count) {
    throw lens::damaged(
        fmt::format("the ZIP directory holds {} entries but declares {}", members.size(), end.member_count));
  }
  set_ends(members, end.directory_offset);
  return members;
}

std::optional<std::vector<Member>> directory_of(const lens::Source& source) {
  try {
    if (const auto end = find_end(source)) return read_directory(source, *end);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
  }
  return std::nullopt;
}

std::optional<Restarted> find_restarted(const lens::Source& source, const End& end) {
  if (end.directory_offset > end.records_offset || end.directory_bytes >= end.records_offset - end.directory_offset)
    return std::nullopt;
  const std::uint64_t partial = end.records_offset - end.directory_offset - end.directory_bytes;
  std::optional<lens::Finding> finding = lens::downloads::find_restart(source, source.size() - partial);
  auto members = finding ? directory_of(source.slice(partial, source.size() - partial)) : std::nullopt;
  if (!finding || !members) return std::nullopt;
  for (Member& member : *members) {
    member.header_offset += partial;
    member.end_offset += partial;
  }
  return Restarted{std::move(*members), std::move(*finding)};
}

}  // namespace zip
