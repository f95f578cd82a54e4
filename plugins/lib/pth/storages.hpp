#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "lib/pth/record.hpp"

namespace pth {

// The storages that a file has for one pickle.
class Storages {
 public:
  struct Slot {
    std::string_view key;
    Record record;
    std::optional<lens::StorageId> id = std::nullopt;  // once it is in the catalog
    bool is_used = false;
  };

  void reserve(std::size_t count) {
    slots_.reserve(count);
    index_.reserve(count);
  }

  // `key` must outlive this table. A second record under one key can never be used.
  void add(std::string_view key, Record record) {
    index_.emplace(key, slots_.size());
    slots_.push_back({key, std::move(record)});
  }

  // Null if the file lacks it.
  Slot* find(std::string_view key) {
    const auto found = index_.find(key);
    return found == index_.end() ? nullptr : &slots_[found->second];
  }

  [[nodiscard]] const std::vector<Slot>& slots() const { return slots_; }

 private:
  std::vector<Slot> slots_;
  std::unordered_map<std::string_view, std::size_t> index_;
};

}  // namespace pth
