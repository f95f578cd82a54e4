// The files of one folder in the target, on stores that list and on those that do not.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lens/sdk/target.hpp>

namespace dcp {

inline constexpr std::string_view metadata_name = ".metadata";
inline constexpr std::string_view unfinished_metadata_name = ".metadata.tmp";
inline constexpr std::string_view data_suffix = ".distcp";

class Folder {
 public:
  explicit Folder(const lens::Target& target, const std::string& path = {});

  [[nodiscard]] Folder below(const std::string& name) const { return Folder(target_, path_of(name)); }

  [[nodiscard]] bool is_listed() const { return is_listed_; }
  // Sorted, and empty unless the folder is listed.
  [[nodiscard]] const std::vector<std::string>& files() const { return files_; }
  [[nodiscard]] const std::vector<std::string>& folders() const { return folders_; }
  [[nodiscard]] bool lists(std::string_view file) const;

  // From the target.
  [[nodiscard]] std::string path_of(std::string_view name) const { return prefix_ + std::string(name); }
  [[nodiscard]] std::string name_of(std::string_view name) const { return target_.name_of(path_of(name)); }

  // A file that the checkpoint needs. LENS_DAMAGED if the path leaves the folder.
  [[nodiscard]] std::optional<lens::Source> open(std::string_view path) const;
  // A file that need not exist. Stores that may not be listed refuse the names that they lack.
  [[nodiscard]] std::optional<lens::Source> guess(std::string_view name) const;

 private:
  lens::Target target_;
  std::string prefix_;
  bool is_listed_ = false;
  std::vector<std::string> files_;
  std::vector<std::string> folders_;
};

// The whole of `digits`, if it is a number of at most nine of them.
std::optional<std::uint32_t> parse_number(std::string_view digits);

// The rank in "__3.metadata", with that suffix, or in "__3_0.distcp".
std::optional<std::uint32_t> rank_of(std::string_view name, std::string_view suffix);

}  // namespace dcp
