#pragma once

#include "io/source.hpp"
#include "support/buffer.hpp"

namespace lens::core {

// A range of a source that was read in one call, from which many small reads are then served.
class Preloaded {
 public:
  // With what the analyzers make of them, these stay in the second-level cache.
  static constexpr std::size_t most_bytes = 256 << 10;

  void load(Source& source, std::uint64_t offset, std::size_t length) {
    source_ = nullptr;
    try {
      length_ = source.read_some(offset, buffer_.reserve(length), length);
    } catch (const Error& error) {
      // The small reads meet it again, and know which tensors it concerns.
      if (error.status() > LENS_UNAVAILABLE) throw;
      return;
    }
    source_ = &source;
    offset_ = offset;
  }

  // Null unless it holds the range.
  [[nodiscard]] const std::byte* find(const Source& source, std::uint64_t offset, std::size_t length) const {
    const bool is_held =
        &source == source_ && offset >= offset_ && length <= length_ && offset - offset_ <= length_ - length;
    return is_held ? buffer_.data() + (offset - offset_) : nullptr;
  }

  // Any range of any source.
  void read(Source& source, std::uint64_t offset, std::byte* out, std::size_t length) const {
    const std::byte* held = find(source, offset, length);
    held != nullptr ? void(std::memcpy(out, held, length)) : source.read(offset, out, length);
  }

 private:
  Source* source_ = nullptr;
  std::uint64_t offset_ = 0;
  std::size_t length_ = 0;
  Buffer buffer_;
};

}  // namespace lens::core
