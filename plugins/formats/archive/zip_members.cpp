#include "formats/archive/zip_members.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <lens/text.hpp>

#include "formats/archive/inflate.hpp"
#include "lib/zip/zip.hpp"

namespace archive {
namespace {

constexpr std::size_t max_link_bytes = 4096;

void add_zip_member(const lens::Source& file, const zip::Member& member, Contents& contents) {
  contents.count_entry(member.name.size());
  // Some of Windows's own tools write its separator.
  std::string name = member.name;
  std::ranges::replace(name, '\\', '/');
  if (name.ends_with('/')) return;
  if (member.is_encrypted()) return contents.add_unreadable(name, "is encrypted. Decrypt the archive first.", true);
  if (member.method != zip::stored && member.method != zip::deflated) {
    return contents.add_unreadable(
        name, fmt::format("uses ZIP compression method {}. Pack it again, stored or deflated.", member.method), true);
  }
  try {
    if (member.size_bytes == lens::unknown) throw lens::damaged(fmt::format("'{}' has no valid size", name));
    const lens::Source data = file.slice(zip::locate(file, member), member.stored_bytes);
    const lens::Source content =
        member.method == zip::stored ? data : data.decode(seekable_deflate(), member.size_bytes);
    if (!member.is_link) return contents.add_file(name, content, member.crc);
    const std::string target = content.read_some(0, max_link_bytes);
    contents.count_entry(target.size());
    contents.add_symbolic_link(name, target);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    contents.report(zip::finding_on(file, member, lens::rule_id::malformed, error.what()));
  }
}

// Without the directory, the members are found one after the other.
void list_zip_remains(const lens::Source& file, Contents& contents) {
  std::optional<zip::Member> member = zip::read_local_header(file, 0);
  while (member && zip::read_to_end(file, *member)) {
    add_zip_member(file, *member, contents);
    member = zip::read_local_header(file, member->end_offset);
  }
  if (!member || member->method != zip::stored || member->is_encrypted()) return;
  // Its own format can say which tensors are lost.
  contents.add_file(member->name, file.slice(member->data_offset, file.size() - member->data_offset));
}

}  // namespace

void list_zip(const lens::Source& file, Contents& contents) {
  lens::Finding fault{.rule = lens::rule_id::truncated,
                      .message = fmt::format("the archive ends after {} bytes, without its ZIP directory",
                                             lens::with_commas(file.size())),
                      .offset_bytes = file.size(),
                      .key = "zip"};
  std::optional<std::vector<zip::Member>> members;
  try {
    // In a cut archive, the last end record may be that of a torch file in it.
    const std::optional<zip::End> end = zip::find_end(file);
    if (end && end->directory_offset + end->directory_bytes == end->records_offset) {
      members = zip::read_directory(file, *end);
    } else if (end && end->end_offset == file.size()) {
      throw lens::damaged("the ZIP directory is not where the archive's last record says");
    }
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    fault = {.rule = lens::rule_id::malformed, .message = error.what(), .key = "zip"};
  }
  if (!members) {
    contents.report(fault);
    return list_zip_remains(file, contents);
  }
  for (const zip::Member& member : *members) add_zip_member(file, member, contents);
}

}  // namespace archive
