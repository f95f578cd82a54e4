// What unpacking an archive would leave.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <lens/sdk/format.hpp>

namespace archive {

class Contents {
 public:
  // `archive` is the file's printable name.
  Contents(std::string archive, lens::Catalog& catalog) : archive_(std::move(archive)), catalog_(catalog) {}

  // These take the name as it is stored. A later member replaces an earlier one.
  void add_file(std::string_view name, const lens::Source& content, std::optional<std::uint32_t> crc32 = std::nullopt);
  // `reason` follows the name. `may_hold_weights` keeps the archive from passing even if no format asks for the member.
  void add_unreadable(std::string_view name, std::string reason, bool may_hold_weights);
  void add_symbolic_link(std::string_view name, std::string_view target);
  void add_hard_link(std::string_view name, std::string_view target);
  // For entries that leave no file too, since they take time.
  void count_entry(std::uint64_t name_bytes);

  void report(lens::Finding finding);

  // Once, when all have been added.
  std::vector<lens::ArchiveMember> finish();

 private:
  struct File {
    lens::ArchiveMember member;
    std::optional<std::string> link = std::nullopt;
    bool may_hold_weights = false;
  };

  void add(std::string_view name, File file);
  [[nodiscard]] std::optional<std::string> resolve(const std::string& path) const;
  [[nodiscard]] bool is_folder(const std::string& path) const;

  std::string archive_;
  lens::Catalog& catalog_;
  std::map<std::string, File> files_;
  std::vector<std::string> escaping_;
  std::uint64_t entry_count_ = 0;
  std::uint64_t name_bytes_ = 0;
  bool is_damaged_ = false;
};

}  // namespace archive
