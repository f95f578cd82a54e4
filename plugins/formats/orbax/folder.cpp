#include "formats/orbax/folder.hpp"

#include <algorithm>

namespace orbax {

Folder::Folder(const lens::Target& target, const std::string& path)
    : target_(target), prefix_(path.empty() ? path : path + '/') {
  try {
    const auto entries = target.list(path);
    is_listed_ = entries.has_value();
    if (!entries) return;
    for (const lens::Entry& entry : *entries) (entry.is_folder ? folders_ : files_).push_back(entry.name);
    std::ranges::sort(files_);
    std::ranges::sort(folders_);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DENIED && error.status() != LENS_NOT_FOUND) throw;
  }
}

Folder Folder::below(const std::string& name) const {
  if (name.empty() || name.starts_with('/')) throw lens::damaged("'" + name + "' is not a folder of the checkpoint");
  return Folder(target_, path_of(name));
}

bool Folder::lists(std::string_view name) const {
  return std::binary_search(files_.begin(), files_.end(), name) ||
         std::binary_search(folders_.begin(), folders_.end(), name);
}

std::string Folder::name() const {
  if (prefix_.empty() && target_.is_folder()) return target_.name();
  return target_.name_of(std::string_view(prefix_).substr(0, prefix_.size() - 1));
}

std::optional<lens::Source> Folder::open(std::string_view path) const {
  // Behind a prefix, an absolute path would look relative to the host.
  return target_.open(path.starts_with('/') ? std::string(path) : path_of(path));
}

std::optional<lens::Source> Folder::guess(std::string_view path) const {
  if (is_listed_ && !lists(path.substr(0, path.find('/')))) return std::nullopt;
  try {
    return open(path);
  } catch (const lens::Error& error) {
    if (is_listed_ || error.status() != LENS_DENIED) throw;
    return std::nullopt;
  }
}

std::optional<lens::Source> Folder::guess_document(std::string_view name) const {
  if (is_listed_) return std::binary_search(files_.begin(), files_.end(), name) ? open(name) : std::nullopt;
  return guess(name);
}

}  // namespace orbax
