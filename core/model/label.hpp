// Texts that many tensors share, such as a role.
#pragma once

#include <compare>
#include <deque>
#include <lens/positions.hpp>
#include <string>
#include <string_view>

namespace lens::core {

// A view of half the usual size.
class Label {
 public:
  constexpr Label() = default;
  // The view itself must outlive the label.
  constexpr explicit Label(const std::string_view* text) : text_(text) {}

  constexpr operator std::string_view() const { return *text_; }
  [[nodiscard]] bool empty() const { return text_->empty(); }
  bool operator==(Label other) const { return text_ == other.text_ || *text_ == *other.text_; }
  bool operator==(std::string_view other) const { return same_text(*text_, other); }
  std::strong_ordering operator<=>(Label other) const { return *text_ <=> *other.text_; }

 private:
  static constexpr std::string_view no_text = {};
  const std::string_view* text_ = &no_text;
};

// Keeps each text once. Its labels stay valid when it is moved.
class Labels {
 public:
  Label intern(std::string_view text) {
    const auto is_it = [&](std::size_t i) { return same_text(entries_[i].view, text); };
    const std::uint32_t hash = quick_hash(text);
    if (const std::optional<std::size_t> known = positions_.find(hash, is_it)) return Label(&entries_[*known].view);
    Entry& entry = entries_.emplace_back(Entry{std::string(text)});
    entry.view = entry.text;
    positions_.add(hash, entries_.size() - 1, is_it);
    return Label(&entry.view);
  }

 private:
  struct Entry {
    std::string text;
    std::string_view view = {};
  };

  std::deque<Entry> entries_;
  Positions positions_;
};

}  // namespace lens::core
