#include "formats/pth/members.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include <lens/sdk/export.hpp>

#include "common/pickle/document.hpp"
#include "common/torch/view.hpp"

namespace pth {
namespace {

constexpr std::size_t end_record_bytes = 22;
constexpr std::size_t zero_tail_bytes = 22;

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
    pickle::Document document;
    pickle::Input input(zip::open(source, member), 0);
    document.load(input);
    const std::string_view folder = std::string_view(member.name).substr(0, member.name.rfind('.'));
    for (const pickle::Node* id : document.persistent_ids()) {
      const torch::StorageRef ref = torch::read_storage(*id);
      sizes.emplace(fmt::format("{}/{}", folder, ref.key), ref.size_bytes);
    }
  } catch (const lens::Error& error) {
    // These come up again, and are reported, when the pickle is read for its tensors.
    if (error.status() != LENS_DAMAGED && error.status() != LENS_UNSUPPORTED) throw;
  }
  return sizes;
}

struct Walk {
  std::vector<zip::Member> members;
  std::uint64_t end_offset = 0;  // of the last whole member
  std::string broken;            // the name of the member after that, if it has a header
};

Walk walk_forward(const lens::Source& source) {
  Walk walk;
  Sizes sizes;
  while (auto member = zip::read_local_header(source, walk.end_offset)) {
    lens::throw_if_cancelled();
    const auto size = sizes.find(member->name);
    if (!zip::read_to_end(source, *member, size == sizes.end() ? lens::unknown : size->second)) {
      walk.broken = member->name;
      break;
    }
    if (member->name.ends_with("/data.pkl")) sizes = storage_sizes(source, *member);
    walk.end_offset = member->end_offset;
    walk.members.push_back(std::move(*member));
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

bool ends_in_zeros(const lens::Source& source) {
  return source.size() >= zero_tail_bytes &&
         source.read(source.size() - zero_tail_bytes, zero_tail_bytes).find_first_not_of('\0') == std::string::npos;
}

lens::Finding missing_directory(const lens::Source& source, const Walk& walk) {
  const bool is_past_data = source.read_some(walk.end_offset, 4) == zip::directory_signature;
  const std::string place = is_past_data          ? "in its ZIP directory, after all of the data"
                            : walk.broken.empty() ? fmt::format("after {} whole ZIP members", walk.members.size())
                                                  : fmt::format("in '{}'", walk.broken);
  // A file that was cut inside a tensor of zeros ends in zeros too, so this is said with care.
  const char* zeros =
      ends_in_zeros(source) ? " Its tail is zeros, as in a file that was reserved and never filled." : "";
  return {.rule = "truncated",
          .message = fmt::format("the file breaks off {}: it has {} bytes, is whole up to byte {}, and lacks the end "
                                 "record that torch.load needs.{}",
                                 place, source.size(), walk.end_offset, zeros),
          .advice = "Copy or download it again. If the save itself was interrupted, use the checkpoint before it.",
          .file = source.name(),
          .offset_bytes = walk.end_offset,
          .length_bytes = source.size() - walk.end_offset};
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
    finding.rule = "malformed";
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
