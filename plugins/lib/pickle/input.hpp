#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <lens/sdk/source.hpp>

namespace pickle {

// The source ended before the pickle did.
class EndsEarly : public lens::Error {
 public:
  EndsEarly() : lens::Error(LENS_DAMAGED, "the pickle ends before its STOP opcode") {}
};

// Whether the error says something about the file, and not about the disk, the network or the program.
inline bool is_about_content(const lens::Error& error) {
  return error.status() == LENS_DAMAGED || error.status() == LENS_UNSUPPORTED;
}

// Reads a source forwards through a buffer. A view is valid until the next call.
class Input {
 public:
  Input(lens::Source source, std::uint64_t offset_bytes) : source_(source), buffer_offset_(offset_bytes) {}

  [[nodiscard]] const lens::Source& source() const { return source_; }
  [[nodiscard]] std::uint64_t position() const { return buffer_offset_ + used_; }

  std::string_view take(std::size_t count) {
    if (buffer_.size() - used_ < count) fill(count);
    used_ += count;
    return {buffer_.data() + used_ - count, count};
  }

  std::uint8_t byte() { return static_cast<std::uint8_t>(take(1)[0]); }

  // A little-endian integer of up to 8 bytes.
  std::uint64_t unsigned_integer(std::size_t bytes) {
    const std::string_view digits = take(bytes);
    std::uint64_t value = 0;
    while (bytes-- > 0) value = value << 8 | static_cast<std::uint8_t>(digits[bytes]);
    return value;
  }

  // Up to the next newline, which is dropped.
  std::string_view line();
  // The same, but a long line loses its start, and so takes no memory.
  std::string_view end_of_line();
  void skip(std::uint64_t count);

 private:
  void fill(std::size_t count);

  lens::Source source_;
  std::string buffer_;
  std::uint64_t buffer_offset_;
  std::size_t used_ = 0;
  std::size_t read_ahead_ = 1024;
};

}  // namespace pickle
