// Reads a header forwards in constant memory. No field says how long it is.
#pragma once

#include <cstring>
#include <lens/sdk/source.hpp>
#include <string>

namespace lens::gguf {

// Damage after which the rest of the header cannot be found.
class HeaderFault : public Error {
 public:
  HeaderFault(const std::string& cause, std::uint64_t offset, bool ends_early = false)
      : Error(LENS_DAMAGED, cause), offset_bytes(offset), is_cut(ends_early) {}

  std::uint64_t offset_bytes;
  bool is_cut;
};

class Cursor {
 public:
  explicit Cursor(const Source& source) : source_(source) {}

  [[nodiscard]] std::uint64_t position() const { return position_; }

  template <class Number>
  Number number() {
    Number value{};
    std::memcpy(&value, take(sizeof value), sizeof value);
    return value;
  }

  // Reads the number of items that follow, which take at least `item_bytes` each.
  std::uint64_t count(std::uint64_t item_bytes);

  // A string that is damage if it is longer than `max_bytes`.
  std::string name(std::uint64_t max_bytes);

  std::string bytes(std::size_t length) { return {take(length), length}; }
  void skip(std::uint64_t length);

 private:
  const char* take(std::size_t length) {
    if (position_ + length > buffer_offset_ + buffer_.size()) refill(length);
    position_ += length;
    return buffer_.data() + (position_ - length - buffer_offset_);
  }

  void refill(std::size_t length);
  void require(std::uint64_t length) const;

  Source source_;
  std::uint64_t position_ = 0;
  std::uint64_t buffer_offset_ = 0;
  std::string buffer_;
};

}  // namespace lens::gguf
