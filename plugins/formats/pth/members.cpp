#include "formats/pth/members.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include <lens/sdk/export.hpp>

#include "lib/pickle/document.hpp"
#include "lib/torch/view.hpp"
#include "lib/zip/fields.hpp"

namespace pth {
namespace {

constexpr std::size_t end_record_bytes = 22;
constexpr std::size_t search_step_bytes = 256 << 10;
constexpr std::uint64_t max_remote_search_bytes = 64 << 20;
constexpr std::size_t max_gaps = 4096;
// Each of these reads to the end of the file.
constexpr std::size_t max_failed_searches = 4;

using Sizes = std::unordered_map<std::string, std::uint64_t>;

lens::Error several_archives(const lens::Source& source) {
  return lens::unsupported(source.name() +
                           " holds several saved objects in a row, as a data file of a distributed checkpoint does. "
                           "Name the checkpoint's folder instead.");
}

// A DCP data file goes on with another archive, or with a safetensors header.
bool continues_at(const lens::Source& source, std::uint64_t offset) {
  const std::string next = source.read_some(offset, 10);
  return next.starts_with(zip::local_signature) || (next.size() == 10 && next.ends_with("{\""));
}

bool follows_another_archive(const lens::Source& source, const zip::End& end) {
  if (end.directory_bytes > end.records_offset || end.directory_offset > end.records_offset - end.directory_bytes)
    return false;
  const std::uint64_t start = end.records_offset - end.directory_bytes - end.directory_offset;
  return start >= end_record_bytes &&
         source.read(start - end_record_bytes, end_record_bytes).starts_with(zip::end_signature);
}

// The pickle knows the storages' sizes, which saves reading them to find their ends.
Sizes storage_sizes(const lens::Source& source, const zip::Member& member) {
  Sizes sizes;
  try {
    pickle::Document document(pickle::limits_for(member.method != zip::stored));
    pickle::Input input(zip::open(source, member), 0);
    document.load(input);
    const std::string_view folder = std::string_view(member.name).substr(0, member.name.rfind('.'));
    for (const pickle::Node* id : document.persistent_ids()) {
      const torch::StorageRef ref = torch::read_storage(*id);
      sizes.emplace(fmt::format("{}/{}", folder, ref.key), ref.size_bytes);
    }
  } catch (const lens::Error& error) {
    // These come up again, and are reported, when the pickle is read for its tensors.
    if (!pickle::is_about_content(error)) throw;
  }
  return sizes;
}

struct Walk {
  std::vector<zip::Member> members;
  std::uint64_t end_offset = 0;             // of the last whole member
  std::string broken;                       // the name of the member after that, if it has a header
  std::uint64_t first_gap = lens::unknown;  // the first break that has whole members after it
  std::size_t members_before_gap = 0;
};

// The next header of a member in the folder `top`, which data is unlikely to imitate.
std::optional<zip::Member> search_member(const lens::Source& source, std::uint64_t offset, std::string_view top) {
  const std::uint64_t reach = source.is_remote() ? max_remote_search_bytes : source.size();
  for (const std::uint64_t start = offset; offset < source.size() && offset - start < reach;
       offset += search_step_bytes) {
    lens::throw_if_cancelled();
    const std::string window = source.read_some(offset, search_step_bytes + zip::local_header_bytes + top.size());
    for (std::size_t at = window.find(zip::local_signature); at < search_step_bytes;
         at = window.find(zip::local_signature, at + 1)) {
      const std::size_t name_at = std::min(at + zip::local_header_bytes, window.size());
      if (std::string_view(window).substr(name_at).starts_with(top)) return zip::read_local_header(source, offset + at);
    }
  }
  return std::nullopt;
}

void append(Walk& walk, zip::Member member) {
  if (member.header_offset != walk.end_offset && walk.first_gap == lens::unknown) {
    walk.first_gap = walk.end_offset;
    walk.members_before_gap = walk.members.size();
  }
  walk.broken.clear();
  walk.end_offset = member.end_offset;
  walk.members.push_back(std::move(member));
}

Walk walk_forward(const lens::Source& source) {
  Walk walk;
  Sizes sizes;
  std::optional<zip::Member> member = zip::read_local_header(source, 0);
  const std::string top = member ? member->name.substr(0, member->name.find('/') + 1) : "";
  std::size_t gaps = 0;
  std::size_t failed_searches = 0;
  while (member && failed_searches < max_failed_searches) {
    lens::throw_if_cancelled();
    const auto size = sizes.find(member->name);
    const bool is_sized = size != sizes.end() && member->method == zip::stored;
    std::uint64_t next = member->data_offset + (is_sized ? std::min(size->second, source.size()) : 0);
    if (zip::read_to_end(source, *member, is_sized ? size->second : lens::unknown)) {
      if (member->name.ends_with("/data.pkl")) sizes = storage_sizes(source, *member);
      next = member->end_offset;
      append(walk, std::move(*member));
    } else {
      if (member->header_offset == walk.end_offset) walk.broken = member->name;
      failed_searches += is_sized ? 0 : 1;
    }
    if (next >= source.size()) break;
    member = zip::read_local_header(source, next);
    if (member || source.read_some(next, 4) == zip::directory_signature) continue;
    if (++gaps <= max_gaps) member = search_member(source, next, top);
  }
  return walk;
}

// Where the archive ends, if its directory begins at `offset` and is whole. Entries are smaller than their members.
std::optional<std::uint64_t> end_of_archive(const lens::Source& source, const Walk& walk) {
  constexpr std::size_t max_entry_bytes = 128;
  std::uint64_t length = 2 * max_entry_bytes;
  for (const zip::Member& member : walk.members) length += max_entry_bytes + member.name.size();
  const std::string rest = source.read_some(walk.end_offset, length);
  if (!rest.starts_with(zip::directory_signature)) return std::nullopt;
  const std::size_t at = rest.find(std::string(zip::end_signature).append(4, '\0'));
  if (at == std::string::npos || at + end_record_bytes > rest.size()) return std::nullopt;
  return walk.end_offset + at + end_record_bytes;
}

lens::Finding missing_directory(const lens::Source& source, const Walk& walk) {
  const bool is_past_data = source.read_some(walk.end_offset, 4) == zip::directory_signature;
  const std::string place = is_past_data          ? "in its ZIP directory, after all of the data"
                            : walk.broken.empty() ? fmt::format("after {} whole ZIP members", walk.members.size())
                                                  : fmt::format("in '{}'", walk.broken);
  // A file that was cut inside a tensor of zeros ends in zeros too, so this is said with care.
  const char* zeros =
      zip::ends_in_zeros(source) ? " Its tail is zeros, as in a file that was reserved and never filled." : "";
  const std::uint64_t first_break = std::min(walk.first_gap, walk.end_offset);
  const std::string later = walk.first_gap == lens::unknown
                                ? ""
                                : fmt::format(" Beyond the damage at that byte, {} more members were found.",
                                              walk.members.size() - walk.members_before_gap);
  return {.rule = lens::rule_id::truncated,
          .message = fmt::format("the file breaks off {}: it has {} bytes, is whole up to byte {}, and lacks the end "
                                 "record that torch.load needs.{}{}",
                                 place, source.size(), first_break, later, zeros),
          .advice = "Copy or download it again. If the save itself was interrupted, use the checkpoint before it.",
          .file = source.name(),
          .offset_bytes = first_break,
          .length_bytes = source.size() - first_break};
}

Members salvage(const lens::Source& source, std::string fault) {
  Walk walk = walk_forward(source);
  if (const auto end = end_of_archive(source, walk)) {
    if (continues_at(source, *end)) throw several_archives(source);
    if (fault.empty())
      fault = fmt::format("{} stray bytes follow the archive's end at byte {}", source.size() - *end, *end);
  }
  lens::Finding finding = missing_directory(source, walk);
  if (!fault.empty()) {
    finding.rule = lens::rule_id::malformed;
    finding.message =
        fmt::format("{}. The members up to byte {} were found by their own headers.", fault, walk.end_offset);
  }
  return {std::move(walk.members), std::move(finding)};
}

}  // namespace

Members read_members(const lens::Source& source) {
  const std::optional<zip::End> end = zip::find_end(source);
  if (!end) return salvage(source, "");
  if (follows_another_archive(source, *end) || continues_at(source, end->end_offset)) throw several_archives(source);
  if (auto restarted = zip::find_restarted(source, *end)) return {std::move(restarted->members), restarted->finding};
  try {
    return {zip::read_directory(source, *end)};
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    return salvage(source, error.what());
  }
}

std::optional<std::string> find_top_folder(const std::vector<zip::Member>& members) {
  for (const zip::Member& member : members) {
    const std::size_t top = member.name.find('/') + 1;
    const std::string_view rest = std::string_view(member.name).substr(top);
    if (top > 0 && (rest == "data.pkl" || rest == "archive_format")) return member.name.substr(0, top);
  }
  return std::nullopt;
}

}  // namespace pth
