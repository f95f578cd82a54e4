#include "lib/pickle/input.hpp"

#include <algorithm>

#include <lens/sdk/export.hpp>

namespace pickle {
namespace {

constexpr std::size_t max_read_ahead = 256 << 10;
constexpr std::size_t max_line_bytes = 256 << 20;

void check_line(std::uint64_t length_bytes) {
  if (length_bytes <= max_line_bytes) return;
  throw lens::unsupported("a line of the pickle is above the limit of 256 MiB. Save it with protocol 4.");
}

}  // namespace

void Input::fill(std::size_t count) {
  lens::throw_if_cancelled();
  buffer_.erase(0, used_);
  buffer_offset_ += used_;
  used_ = 0;
  buffer_ += source_.read_some(buffer_offset_ + buffer_.size(), std::max(count - buffer_.size(), read_ahead_));
  if (buffer_.size() < count) throw EndsEarly();
  read_ahead_ = std::min(read_ahead_ * 4, max_read_ahead);
}

std::string_view Input::line() {
  for (std::size_t searched = 0;; fill(searched + 1)) {
    const std::size_t end = buffer_.find('\n', used_ + searched);
    if (end != std::string::npos) {
      const std::string_view text = take(end - used_ + 1);
      return text.substr(0, text.size() - 1);
    }
    searched = buffer_.size() - used_;
    check_line(searched);
  }
}

std::string_view Input::end_of_line() {
  constexpr std::size_t kept_bytes = 4096;
  for (const std::uint64_t start = position(); buffer_.find('\n', used_) == std::string::npos;) {
    check_line(buffer_offset_ + buffer_.size() - start);
    used_ = std::max(used_ + kept_bytes, buffer_.size()) - kept_bytes;
    fill(buffer_.size() - used_ + 1);
  }
  return line();
}

void Input::skip(std::uint64_t count) {
  if (count <= buffer_.size() - used_) {
    used_ += count;
    return;
  }
  if (position() > source_.size() || count > source_.size() - position()) throw EndsEarly();
  buffer_offset_ = position() + count;
  buffer_.clear();
  used_ = 0;
  read_ahead_ = 1024;
}

}  // namespace pickle
