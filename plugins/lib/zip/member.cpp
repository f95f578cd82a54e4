#include <fmt/core.h>
#include <isa-l/crc.h>

#include <algorithm>

#include <lens/sdk/export.hpp>

#include "lib/codecs/codecs.hpp"
#include "lib/zip/fields.hpp"
#include "lib/zip/zip.hpp"

namespace zip {
namespace {

constexpr std::size_t chunk_bytes = 256 << 10;
// The longest descriptor, and the signature of the record after it.
constexpr std::size_t descriptor_window = 28;

// Completes `member` if `bytes` begin with the descriptor of `stored_bytes` of data.
bool take_descriptor(std::string_view bytes, std::uint64_t stored_bytes, Member& member) {
  if (bytes.size() < 16 || !bytes.starts_with(descriptor_signature)) return false;
  // Nothing says how wide the sizes are. Only the wide form has its first size whole, and no record right after.
  const bool is_wide = bytes.size() >= 24 && u64(bytes, 8) == stored_bytes && !bytes.substr(16).starts_with("PK\3\4") &&
                       !bytes.substr(16).starts_with(directory_signature);
  if (!is_wide && u32(bytes, 8) != stored_bytes) return false;
  const std::uint64_t size_bytes = is_wide ? u64(bytes, 16) : u32(bytes, 12);
  if (member.method == stored && size_bytes != stored_bytes) return false;
  member.crc = u32(bytes, 4);
  member.stored_bytes = stored_bytes;
  member.size_bytes = size_bytes;
  member.end_offset = member.data_offset + stored_bytes + (is_wide ? 24 : 16);
  return true;
}

// A descriptor gives its own distance from the start of the data, so a signature within the data does not mislead.
bool search_descriptor(const lens::Source& source, Member& member) {
  std::string window;
  std::uint64_t passed = 0;
  for (std::size_t step = 1024;; step = std::min(step * 4, chunk_bytes)) {
    lens::throw_if_cancelled();
    const std::string more = source.read_some(member.data_offset + passed + window.size(), step);
    window += more;
    const bool is_last = more.size() < step;
    const std::size_t decided = is_last ? window.size() : window.size() - descriptor_window;
    for (std::size_t at = window.find(descriptor_signature); at < decided;
         at = window.find(descriptor_signature, at + 1)) {
      if (take_descriptor(std::string_view(window).substr(at), passed + at, member)) return true;
    }
    if (is_last) return false;
    window.erase(0, decided);
    passed += decided;
  }
}

}  // namespace

std::optional<Member> read_local_header(const lens::Source& source, std::uint64_t offset) {
  const std::string fixed = source.read_some(offset, local_header_bytes);
  if (fixed.size() < local_header_bytes || !fixed.starts_with(local_signature)) return std::nullopt;
  const std::size_t name_bytes = u16(fixed, 26);
  const std::size_t rest_bytes = name_bytes + u16(fixed, 28);
  const std::string rest = source.read_some(offset + local_header_bytes, rest_bytes);
  if (rest.size() < rest_bytes) return std::nullopt;

  Member member{.name = rest.substr(0, name_bytes),
                .header_offset = offset,
                .data_offset = offset + local_header_bytes + rest_bytes,
                .method = u16(fixed, 8),
                .flags = u16(fixed, 6)};
  if (!member.has_descriptor()) {
    member.crc = u32(fixed, 14);
    member.stored_bytes = u32(fixed, 18);
    member.size_bytes = u32(fixed, 22);
    widen(std::string_view(rest).substr(name_bytes), {&member.size_bytes, &member.stored_bytes});
  }
  return member;
}

bool read_to_end(const lens::Source& source, Member& member, std::uint64_t expected_bytes) {
  if (!member.has_descriptor()) {
    if (__builtin_add_overflow(member.data_offset, member.stored_bytes, &member.end_offset)) return false;
    if (member.method == stored && !member.is_encrypted() && member.stored_bytes != member.size_bytes) return false;
    if (source.size() != lens::unknown) return member.end_offset <= source.size();
    return member.stored_bytes == 0 || !source.read_some(member.end_offset - 1, 1).empty();
  }
  if (expected_bytes == lens::unknown || member.method != stored) return search_descriptor(source, member);
  std::uint64_t data_end = 0;
  return !__builtin_add_overflow(member.data_offset, expected_bytes, &data_end) &&
         take_descriptor(source.read_some(data_end, descriptor_window), expected_bytes, member);
}

std::uint64_t locate(const lens::Source& source, const Member& member) {
  if (member.data_offset != lens::unknown) return member.data_offset;
  const std::string header = source.read(member.header_offset, local_header_bytes + member.name.size());
  if (header.starts_with(local_signature) && u16(header, 26) == member.name.size() && header.ends_with(member.name)) {
    const std::uint64_t offset = member.header_offset + header.size() + u16(header, 28);
    if (offset + member.stored_bytes <= member.end_offset) return offset;
  }
  throw lens::damaged(fmt::format("the ZIP header of '{}' at byte {} is {}", member.name, member.header_offset,
                                  header.find_first_not_of('\0') == std::string::npos ? "all zeros" : "damaged"));
}

lens::Source open(const lens::Source& source, const Member& member) {
  if (member.is_encrypted()) {
    throw lens::unsupported(
        fmt::format("'{}' in {} is encrypted. Decrypt the archive first.", member.name, source.name()));
  }
  if (member.method != stored && member.method != deflated) {
    throw lens::unsupported(fmt::format("'{}' in {} uses ZIP compression method {}. Pack it again, stored or deflated.",
                                        member.name, source.name(), member.method));
  }
  const lens::Source data = source.slice(locate(source, member), member.stored_bytes);
  return member.method == stored ? data : data.decode(codecs::deflate(), member.size_bytes);
}

lens::Finding finding_on(const lens::Source& source, const Member& member, const char* rule, std::string message) {
  return {.rule = rule,
          .message = std::move(message),
          .file = source.name(),
          .offset_bytes = member.header_offset,
          .length_bytes = member.end_offset - member.header_offset,
          .key = member.name};
}

std::uint32_t crc32(std::string_view bytes, std::uint32_t so_far) {
  return crc32_gzip_refl(so_far, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::uint32_t crc32(const lens::Source& content) {
  std::uint32_t crc = 0;
  for (std::uint64_t offset = 0;; offset += chunk_bytes) {
    lens::throw_if_cancelled();
    const std::string chunk = content.read_some(offset, chunk_bytes);
    crc = crc32(chunk, crc);
    if (chunk.size() < chunk_bytes) return crc;
  }
}

}  // namespace zip
