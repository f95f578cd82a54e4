#include "formats/dcp/folder.hpp"

#include <algorithm>

namespace dcp {

Folder::Folder(const lens::Target& target, const std::string& path)
    : target_(target), prefix_(path.empty() ? path : path + '/') {
  try {
    const auto entries = target.list(path);
    if (!entries) return;
    is_listed_ = true;
    for (const lens::Entry& entry : *entries) (entry.is_folder ? folders_ : files_).push_back(entry.name);
    std::ranges::sort(files_);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DENIED && error.status() != LENS_NOT_FOUND) throw;
  }
}

bool Folder::lists(std::string_view file) const { return std::binary_search(files_.begin(), files_.end(), file); }

std::optional<lens::Source> Folder::open(std::string_view path) const {
  // Behind a prefix, an absolute path would look relative to the host.
  return target_.open(path.starts_with('/') ? std::string(path) : path_of(path));
}

std::optional<lens::Source> Folder::guess(std::string_view name) const {
  if (is_listed_) return lists(name) ? open(name) : std::nullopt;
  try {
    return open(name);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DENIED) throw;
    return std::nullopt;
  }
}

std::optional<std::uint32_t> parse_number(std::string_view digits) {
  if (digits.empty() || digits.size() > 9 || digits.find_first_not_of("0123456789") != std::string_view::npos) {
    return std::nullopt;
  }
  return static_cast<std::uint32_t>(std::stoul(std::string(digits)));
}

std::optional<std::uint32_t> rank_of(std::string_view name, std::string_view suffix) {
  if (!name.starts_with("__") || !name.ends_with(suffix)) return std::nullopt;
  name = name.substr(2, name.size() - 2 - suffix.size());
  return parse_number(suffix == data_suffix ? name.substr(0, name.find('_')) : name);
}

}  // namespace dcp
