// One folder of a target, on stores that list and on those that do not.
#pragma once

#include <algorithm>

#include "target.hpp"

namespace lens {

class Folder {
 public:
  using Listing = std::optional<std::vector<Entry>>;

  // As `Target::list`, and also nothing where listing is denied or the folder is absent.
  static Listing try_list(const Target& target, std::string_view path = {}) {
    try {
      return target.list(path);
    } catch (const Error& error) {
      if (error.status() != LENS_DENIED && error.status() != LENS_NOT_FOUND) throw;
      return std::nullopt;
    }
  }

  // `path` is empty for the target itself, or for the folder that holds a target that is a file.
  explicit Folder(const Target& target, const std::string& path = {}) : Folder(target, path, try_list(target, path)) {}

  Folder(const Target& target, const std::string& path, const Listing& listing)
      : target_(target), path_(path), is_listed_(listing.has_value()) {
    if (!listing) return;
    for (const Entry& entry : *listing) (entry.is_folder ? folders_ : files_).push_back(entry.name);
    std::ranges::sort(files_);
    std::ranges::sort(folders_);
  }

  [[nodiscard]] Folder below(const std::string& name) const {
    if (name.empty() || name.starts_with('/')) throw damaged("'" + name + "' is not a folder of the checkpoint");
    return Folder(target_, path_of(name));
  }

  [[nodiscard]] FileTypes file_types() const { return target_.file_types(); }

  // Paths count from the target. Names are safe to print.
  [[nodiscard]] std::string path_of(std::string_view name) const {
    return (path_.empty() ? "" : path_ + '/').append(name);
  }
  [[nodiscard]] std::string name_of(std::string_view name) const { return target_.name_of(path_of(name)); }
  [[nodiscard]] std::string name() const {
    return path_.empty() && target_.is_folder() ? target_.name() : target_.name_of(path_);
  }

  [[nodiscard]] bool is_listed() const { return is_listed_; }
  // Sorted, and empty unless the folder is listed.
  [[nodiscard]] const std::vector<std::string>& files() const { return files_; }
  [[nodiscard]] const std::vector<std::string>& folders() const { return folders_; }
  [[nodiscard]] bool has_file(std::string_view name) const {
    return std::binary_search(files_.begin(), files_.end(), name);
  }
  [[nodiscard]] bool has_folder(std::string_view name) const {
    return std::binary_search(folders_.begin(), folders_.end(), name);
  }
  [[nodiscard]] bool lists(std::string_view name) const { return has_file(name) || has_folder(name); }

  // A file that the checkpoint needs. LENS_DAMAGED if the path leaves the folder.
  [[nodiscard]] std::optional<Source> open(std::string_view path) const {
    // Behind this folder's path, an absolute one would look relative to the host.
    return target_.open(path.starts_with('/') ? std::string(path) : path_of(path));
  }

  // A file that need not exist. Stores that may not be listed refuse the names that they lack.
  [[nodiscard]] std::optional<Source> guess(std::string_view path) const {
    const std::string_view first = path.substr(0, path.find('/'));
    if (is_listed_) return (first == path ? has_file(first) : has_folder(first)) ? open(path) : std::nullopt;
    try {
      return open(path);
    } catch (const Error& error) {
      if (error.status() != LENS_DENIED) throw;
      return std::nullopt;
    }
  }

 protected:
  Target target_;
  std::string path_;
  bool is_listed_;
  std::vector<std::string> files_;
  std::vector<std::string> folders_;
};

}  // namespace lens
