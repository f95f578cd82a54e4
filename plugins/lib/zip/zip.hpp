// ZIP archives, read by byte range. Damage is a lens::Error of LENS_DAMAGED.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lens/sdk/finding.hpp>
#include <lens/sdk/source.hpp>

namespace zip {

inline constexpr std::string_view local_signature = "PK\3\4";
inline constexpr std::string_view directory_signature = "PK\1\2";
inline constexpr std::string_view descriptor_signature = "PK\7\b";
inline constexpr std::string_view end_signature = "PK\5\6";

inline constexpr std::uint16_t stored = 0;
inline constexpr std::uint16_t deflated = 8;

struct Member {
  std::string name;
  std::uint64_t header_offset = 0;
  std::uint64_t data_offset = lens::unknown;  // only the local header tells
  std::uint64_t end_offset = 0;               // where the next record begins
  std::uint64_t stored_bytes = 0;
  std::uint64_t size_bytes = 0;  // once decompressed
  std::uint32_t crc = 0;
  std::uint16_t method = stored;
  std::uint16_t flags = 0;
  bool is_link = false;  // a symbolic one, whose content is its target. Only the directory tells

  [[nodiscard]] bool is_encrypted() const { return (flags & 1) != 0; }
  [[nodiscard]] bool has_descriptor() const { return (flags & 8) != 0; }
};

// What the records at the end of an archive say.
struct End {
  std::uint64_t member_count;
  std::uint64_t directory_offset;  // counted from the start of the archive, which need not be that of the source
  std::uint64_t directory_bytes;
  std::uint64_t records_offset;  // where these records were found
  std::uint64_t end_offset;      // just past them
};

// The last end record in the source's tail. Nothing if there is none, as in a file that was cut short.
std::optional<End> find_end(const lens::Source& source);

// Whether there are zeros where the end record would be.
bool ends_in_zeros(const lens::Source& source);

// The members in file order. The archive must begin where the source does.
std::vector<Member> read_directory(const lens::Source& source, const End& end);

// The same by the last end record. Nothing if the directory is lost or damaged.
std::optional<std::vector<Member>> directory_of(const lens::Source& source);

// An archive that follows a partial download of itself.
struct Restarted {
  std::vector<Member> members;
  lens::Finding finding;
};

std::optional<Restarted> find_restarted(const lens::Source& source, const End& end);

// The local header at `offset`, or nothing if no whole one is there. With a descriptor, the sizes and the CRC are
// unset.
std::optional<Member> read_local_header(const lens::Source& source, std::uint64_t offset);

// Completes a member from `read_local_header`, so that a walk can go on at its `end_offset`. Reads only forwards.
// `expected_bytes` saves searching the data for its descriptor. False if the member is not whole.
bool read_to_end(const lens::Source& source, Member& member, std::uint64_t expected_bytes = lens::unknown);

// Where the data begins. Reads the local header unless that is known.
std::uint64_t locate(const lens::Source& source, const Member& member);

// The member's content. LENS_UNSUPPORTED if it is encrypted, or compressed by anything but deflate.
lens::Source open(const lens::Source& source, const Member& member);

// Its place is the member's bytes, and its key the member's name.
lens::Finding finding_on(const lens::Source& source, const Member& member, const char* rule, std::string message);

std::uint32_t crc32(std::string_view bytes, std::uint32_t so_far = 0);
std::uint32_t crc32(const lens::Source& content);

}  // namespace zip
