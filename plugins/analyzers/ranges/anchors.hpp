// A sample of fingerprints that shows which ranges of bytes stand twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace lens::ranges {

// The bytes that make an anchor and its fingerprint.
inline constexpr std::size_t window_bytes = 68;

struct Anchor {
  std::uint64_t hash;
  std::uint64_t place;  // the tensor, and then the word in it

  static constexpr int word_bits = 38;
  [[nodiscard]] std::uint64_t tensor() const { return place >> word_bits; }
  [[nodiscard]] std::uint64_t offset_bytes() const { return (place & ((std::uint64_t{1} << word_bits) - 1)) * 4; }
};

// Bytes of one tensor that equal earlier ones, from its first anchor to the end of its last.
struct Repeat {
  std::uint64_t tensor;
  std::uint64_t offset_bytes;
  std::uint64_t length_bytes;
  std::uint64_t source;
  std::uint64_t source_offset_bytes;
  std::uint64_t is_whole;  // 1 if it is about all of either tensor
};

// Past its capacity it keeps half of the anchors, chosen by their hashes. So it holds the same ones in whatever order
// they came.
class Sample {
 public:
  static constexpr std::size_t capacity = std::size_t{1} << 15;

  void add_block(std::span<const std::byte> bytes, std::size_t element_bytes, std::uint64_t tensor,
                 std::uint64_t offset_bytes);
  void merge(std::span<const Anchor> anchors, std::uint32_t halvings);

  [[nodiscard]] const std::vector<Anchor>& anchors() const { return anchors_; }
  [[nodiscard]] std::uint32_t halvings() const { return halvings_; }

  // In the order of their places. Each has two anchors or more.
  [[nodiscard]] std::vector<Repeat> repeats() const;

 private:
  void thin_from(std::size_t first);
  void halve_to(std::uint32_t halvings);

  std::vector<Anchor> anchors_;
  std::uint32_t halvings_ = 0;
};

}  // namespace lens::ranges
