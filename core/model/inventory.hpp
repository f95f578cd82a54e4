// What each file of a checkpoint's folder is to the checkpoint.
#pragma once

#include <map>

#include "support/basics.hpp"

namespace lens::core {

enum class FileKind { part, alternative, unrelated };

std::string_view name_of(FileKind kind);

class Inventory {
 public:
  struct Entry {
    FileKind kind = FileKind::part;
    std::string reason = {};  // why it was not read, if it could be taken for weights
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  // A path counts from the target, or from its folder if it is a file. The first word on a path stands.
  void add(std::string path, Entry entry) { entries_.try_emplace(std::move(path), std::move(entry)); }
  // Takes over the inventory of a part whose paths count from `folder`.
  void adopt(Inventory& other, const std::string& folder);

  // By itself, or through a folder above it.
  [[nodiscard]] bool has(std::string_view path) const;
  [[nodiscard]] std::size_t count(FileKind kind) const;
  [[nodiscard]] const Entries& entries() const { return entries_; }

 private:
  Entries entries_;
};

}  // namespace lens::core
