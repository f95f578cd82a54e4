// One folder in the target, on stores that list and on those that do not.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lens/sdk/target.hpp>

namespace orbax {

inline constexpr std::string_view tree_file = "_METADATA";
inline constexpr std::string_view step_file = "_CHECKPOINT_METADATA";
inline constexpr std::string_view commit_file = "commit_success.txt";
// Releases before 2024 put the tree's structure, and small arrays, into this msgpack file.
inline constexpr std::string_view aggregate_file = "checkpoint";
inline constexpr std::string_view sharding_file = "_sharding";
inline constexpr std::string_view manifest_file = "manifest.ocdbt";
inline constexpr std::string_view process_prefix = "ocdbt.process_";

class Folder {
 public:
  explicit Folder(const lens::Target& target, const std::string& path = {});

  [[nodiscard]] Folder below(const std::string& name) const;

  [[nodiscard]] bool is_listed() const { return is_listed_; }
  // Sorted, and empty unless the folder is listed.
  [[nodiscard]] const std::vector<std::string>& folders() const { return folders_; }
  [[nodiscard]] const std::vector<std::string>& files() const { return files_; }
  [[nodiscard]] bool lists(std::string_view name) const;

  // From the target.
  [[nodiscard]] std::string path_of(std::string_view name) const { return prefix_ + std::string(name); }
  [[nodiscard]] std::string name_of(std::string_view name) const { return target_.name_of(path_of(name)); }
  [[nodiscard]] std::string name() const;

  // A file that the checkpoint needs. LENS_DAMAGED if the path leaves the folder.
  [[nodiscard]] std::optional<lens::Source> open(std::string_view path) const;
  // A file that need not exist. Stores that may not be listed refuse the names that they lack.
  [[nodiscard]] std::optional<lens::Source> guess(std::string_view path) const;
  // The same for a file that must be no folder.
  [[nodiscard]] std::optional<lens::Source> guess_document(std::string_view name) const;

 private:
  lens::Target target_;
  std::string prefix_;
  bool is_listed_ = false;
  std::vector<std::string> files_;
  std::vector<std::string> folders_;
};

}  // namespace orbax
