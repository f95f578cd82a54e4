// Whether a tensor holds enough to make equality with another mean something. Constants, identities, masks, and scales
// of which a value or two have left 1.0, are equal by design or by chance.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace lens::content {

class Variety {
 public:
  // Weights settle the matter within their first few dozen values.
  void update(std::span<const std::byte> block, std::size_t element_bytes) {
    switch (element_bytes) {
      case 1: return scan<1>(block);
      case 2: return scan<2>(block);
      case 4: return scan<4>(block);
      case 8: return scan<8>(block);
      default: return scan<16>(block);
    }
  }

  void merge(const Variety& next) {
    changes_ += next.changes_;
    has_two_values_ |= next.has_two_values_;
    note(next.fill_);
  }

  [[nodiscard]] bool is_distinctive() const { return has_two_values_ && changes_ >= enough_changes; }

 private:
  using Value = std::array<std::uint64_t, 2>;
  static constexpr std::uint64_t enough_changes = 15;

  template <std::size_t Width>
  void scan(std::span<const std::byte> block) {
    const auto value_at = [&](std::size_t at) {
      Value value{};
      std::memcpy(value.data(), &block[at], Width);
      return value;
    };
    if (is_distinctive()) return;
    note(value_at(0));
    if (std::memcmp(block.data(), block.data() + Width, block.size() - Width) == 0) return;
    for (std::size_t at = Width; at < block.size() && !is_distinctive(); at += Width) {
      if (std::memcmp(&block[at], &block[at - Width], Width) == 0) continue;
      ++changes_;
      note(value_at(at));
    }
  }

  void note(const Value& value) {
    if (value == Value{}) return;
    if (fill_ == Value{}) fill_ = value;
    has_two_values_ |= value != fill_;
  }

  Value fill_{};                 // the first value that is not zero
  bool has_two_values_ = false;  // besides zero
  std::uint64_t changes_ = 0;    // from one element to the next
};

}  // namespace lens::content
