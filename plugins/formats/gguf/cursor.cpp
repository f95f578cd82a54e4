#include "cursor.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace lens::gguf {
namespace {

// A vocabulary of 260,000 tokens takes about 15 MiB.
constexpr std::uint64_t max_header_bytes = std::uint64_t{256} << 20;
constexpr std::size_t buffer_bytes = 64 << 10;

HeaderFault cut_at(std::uint64_t size) { return {fmt::format("the file ends after {} bytes", size), size, true}; }

}  // namespace

std::uint64_t Cursor::count(std::uint64_t item_bytes) {
  const auto items = number<std::uint64_t>();
  // A count that no header could hold is not a sign of a cut.
  if (items > max_header_bytes / item_bytes && items > (source_.size() - position_) / item_bytes) {
    throw HeaderFault(fmt::format("a length of {} is impossible in this file", items), position_ - sizeof items);
  }
  return items;
}

std::string Cursor::name(std::uint64_t max_bytes) {
  const auto length = number<std::uint64_t>();
  if (length > max_bytes) {
    throw HeaderFault(fmt::format("a name has a length of {} bytes, above the limit of {}", length, max_bytes),
                      position_ - sizeof length);
  }
  return bytes(length);
}

void Cursor::skip(std::uint64_t length) {
  require(length);
  position_ += length;
}

void Cursor::refill(std::size_t length) {
  require(length);
  buffer_offset_ = position_;
  buffer_ = source_.read_some(position_, std::max(length, buffer_bytes));
  if (buffer_.size() < length) throw cut_at(position_ + buffer_.size());
}

void Cursor::require(std::uint64_t length) const {
  if (length > source_.size() - position_) throw cut_at(source_.size());
  if (position_ + length > max_header_bytes) {
    throw unsupported(
        fmt::format("{} has a header of more than {} MiB, which is the limit. Check it against its source.",
                    source_.name(), max_header_bytes >> 20));
  }
}

}  // namespace lens::gguf
