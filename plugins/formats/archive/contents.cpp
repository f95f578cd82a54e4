#include "formats/archive/contents.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include <lens/sdk/export.hpp>
#include <lens/text.hpp>

namespace archive {
namespace {

constexpr std::uint64_t max_entries = 500'000;
constexpr std::uint64_t max_total_name_bytes = 64 << 20;
// As in Linux.
constexpr std::size_t max_path_bytes = 4096;
constexpr int max_links_in_a_row = 40;

// Without empty and "." segments, and with ".." only at its start.
std::string normal(std::string_view name) {
  std::string path = std::filesystem::path(name).lexically_normal().relative_path().string();
  if (path.ends_with('/')) path.pop_back();
  return path == "." ? "" : path;
}

bool goes_up(std::string_view name) { return fmt::format("/{}/", name).find("/../") != std::string::npos; }

}  // namespace

void Contents::count_entry(std::uint64_t name_bytes) {
  lens::throw_if_cancelled();
  name_bytes_ += name_bytes;
  if (++entry_count_ <= max_entries && name_bytes_ <= max_total_name_bytes) return;
  throw lens::unsupported(
      fmt::format("{} has more than the limit of {} members, or of {} MiB for their names. Unpack it first.", archive_,
                  lens::with_commas(max_entries), max_total_name_bytes >> 20));
}

void Contents::add(std::string_view name, File file) {
  if (name.size() > max_path_bytes) {
    throw lens::unsupported(
        fmt::format("{} has a name above the limit of {} bytes. Pack it with shorter ones.", archive_, max_path_bytes));
  }
  name = name.substr(0, name.find('\0'));
  if (name.starts_with('/') || goes_up(name)) escaping_.emplace_back(name);
  const std::string path = normal(name);
  // macOS keeps its own records of each file in that folder.
  if (goes_up(name) || path.empty() || path.starts_with("__MACOSX/")) return;
  file.member.path = path;
  if (!files_.insert_or_assign(path, std::move(file)).second)
    catalog_.add_left_out(path, "an earlier member of this name, which unpacking overwrites");
}

void Contents::add_file(std::string_view name, const lens::Source& content, std::optional<std::uint32_t> crc32) {
  add(name, {{"", content, "", crc32}});
}

void Contents::add_unreadable(std::string_view name, std::string reason, bool may_hold_weights) {
  add(name, {{"", std::nullopt, std::move(reason)}, std::nullopt, may_hold_weights});
}

void Contents::add_symbolic_link(std::string_view name, std::string_view target) {
  target = target.substr(0, max_path_bytes);
  std::string reason = fmt::format(
      "is a link to '{}', which is not in the archive. Pack the files themselves, as `tar --dereference` does.",
      target);
  add(name, {{"", std::nullopt, std::move(reason)}, std::string(target)});
}

// It keeps the content that its target has now, whatever replaces that later.
void Contents::add_hard_link(std::string_view name, std::string_view target) {
  target = target.substr(0, max_path_bytes);
  if (const auto found = files_.find(normal(target)); found != files_.end()) return add(name, found->second);
  add_unreadable(name, fmt::format("is a hard link to '{}', which is not in the archive. Pack it again.", target),
                 true);
}

void Contents::report(lens::Finding finding) {
  finding.file = archive_;
  catalog_.add(finding);
  is_damaged_ = true;
}

// Where a chain of links ends. Nothing if it leaves the archive, or has no end.
std::optional<std::string> Contents::resolve(const std::string& path) const {
  std::string end = path;
  for (int i = 0; i < max_links_in_a_row; ++i) {
    const auto found = files_.find(end);
    if (found == files_.end() || !found->second.link) return end;
    const std::string& link = *found->second.link;
    end = normal(end.substr(0, end.rfind('/') + 1) + link);
    if (link.starts_with('/') || goes_up(end)) break;
  }
  return std::nullopt;
}

bool Contents::is_folder(const std::string& path) const {
  const auto next = files_.lower_bound(path + '/');
  return next != files_.end() && next->first.starts_with(path + '/');
}

std::vector<lens::ArchiveMember> Contents::finish() {
  if (!escaping_.empty()) {
    report({.rule = lens::rule_id::malformed,
            .message = "unpacking the archive would write outside its folder: " + lens::joined_up_to(escaping_, 4),
            .advice = "Do not unpack or load it. Get it from a source that you trust, or pack it with relative names.",
            .key = "paths"});
  }
  std::vector<lens::ArchiveMember> members;
  std::vector<std::string> unchecked;
  for (const auto& [path, file] : files_) {
    lens::throw_if_cancelled();
    lens::ArchiveMember& member = members.emplace_back(file.member);
    bool may_hold_weights = file.may_hold_weights;
    if (const auto end = file.link ? resolve(path) : std::nullopt) {
      if (const auto found = files_.find(*end); found != files_.end()) {
        member = {path, found->second.member.source, found->second.member.reason};
      } else if (is_folder(*end)) {
        member.reason = "is a link to a folder, which is not followed in an archive. Unpack the archive first.";
        may_hold_weights = true;
      }
    }
    if (may_hold_weights && unchecked.size() < 8)
      unchecked.push_back(fmt::format("{}/{} {}", archive_, path, member.reason));
    if (is_folder(path) && !is_damaged_) {
      report({.rule = lens::rule_id::malformed,
              .message = fmt::format("the archive has both a file and a folder named '{}'", path),
              .key = "folder"});
    }
  }
  for (const std::string& message : unchecked) catalog_.add_unchecked(message);
  return members;
}

}  // namespace archive
