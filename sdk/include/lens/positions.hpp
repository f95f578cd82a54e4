// Finds an item's position in a list of your own. Unlike a map it allocates nothing for an item, and keeps no keys.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

namespace lens {

namespace detail {

template <class Word>
[[gnu::always_inline]] inline std::uint64_t word_at(std::string_view bytes, std::size_t at) {
  Word word;
  std::memcpy(&word, bytes.data() + at, sizeof word);
  return word;
}

// Equal for two texts of one size only if they are equal, where that size is at most 8.
[[gnu::always_inline]] inline std::uint64_t last_word(std::string_view bytes) {
  const std::size_t size = bytes.size();
  if (size >= 8) return word_at<std::uint64_t>(bytes, size - 8);
  if (size >= 4) return word_at<std::uint32_t>(bytes, 0) << 32 | word_at<std::uint32_t>(bytes, size - 4);
  if (size == 0) return 0;
  return word_at<std::uint8_t>(bytes, 0) << 16 | word_at<std::uint8_t>(bytes, size / 2) << 8 |
         word_at<std::uint8_t>(bytes, size - 1);
}

}  // namespace detail

// For tables in memory. It is never stored, and may change.
[[gnu::always_inline]] inline std::uint32_t quick_hash(std::string_view bytes) {
  std::uint64_t hash = bytes.size() << 56;
  for (std::size_t at = 0; at + 8 < bytes.size(); at += 8) {
    hash = (hash ^ detail::word_at<std::uint64_t>(bytes, at)) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 29;
  }
  hash = (hash ^ detail::last_word(bytes)) * 0x9E3779B97F4A7C15;
  return static_cast<std::uint32_t>(((hash ^ (hash >> 32)) * 0xD6E8FEB86659FD93) >> 32);
}

// As `==`, which for a short text takes longer to call memcmp than this takes in all.
inline bool same_text(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  if (a.data() == b.data()) return true;
  for (std::size_t at = 0; at + 8 < a.size(); at += 8) {
    if (detail::word_at<std::uint64_t>(a, at) != detail::word_at<std::uint64_t>(b, at)) return false;
  }
  return detail::last_word(a) == detail::last_word(b);
}

// Positions are below 2^32 - 1. `is_it(position)` says whether that item is the one that is looked for.
class Positions {
 public:
  explicit Positions(std::size_t expected = 0) : slots_(std::bit_ceil(2 * expected + 2)) {}

  template <class IsIt>
  [[nodiscard]] std::optional<std::size_t> find(std::uint32_t hash, IsIt is_it) const {
    const Slot& slot = slots_[place_of(hash, is_it)];
    return slot.position != vacant ? std::optional<std::size_t>(slot.position) : std::nullopt;
  }

  // Returns the position that the item has already, or else `position`, which it has from now on.
  template <class IsIt>
  std::size_t add(std::uint32_t hash, std::size_t position, IsIt is_it) {
    if (2 * (count_ + 1) > slots_.size()) grow();
    Slot& slot = slots_[place_of(hash, is_it)];
    if (slot.position != vacant) return slot.position;
    slot = {hash, static_cast<std::uint32_t>(position)};
    ++count_;
    return position;
  }

 private:
  static constexpr std::uint32_t vacant = UINT32_MAX;
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t position = vacant;
  };

  template <class IsIt>
  [[nodiscard]] std::size_t place_of(std::uint32_t hash, IsIt is_it) const {
    // With a step of its own, so that hashes may be consecutive numbers, which fill long runs of slots.
    const std::size_t step = (hash * 0x9E3779B97F4A7C15 >> 32) | 1;
    for (std::size_t place = hash;; place += step) {
      place &= slots_.size() - 1;
      const Slot& slot = slots_[place];
      if (slot.position == vacant || (slot.hash == hash && is_it(slot.position))) return place;
    }
  }

  void grow() {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.position != vacant) slots_[place_of(slot.hash, [](std::size_t /*other*/) { return false; })] = slot;
    }
  }

  std::vector<Slot> slots_;
  std::size_t count_ = 0;
};

}  // namespace lens
