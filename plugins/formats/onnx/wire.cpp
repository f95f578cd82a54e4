#include "wire.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <lens/text.hpp>
#include <protozero/varint.hpp>

namespace lens::onnx {
namespace {

constexpr std::size_t buffer_bytes = 16 << 10;

Fault overrun(std::uint64_t offset) { return {"a field reaches past the end of the message that holds it", offset}; }

}  // namespace

Fault Cursor::cut() const {
  return {fmt::format("the file ends after {} bytes", with_commas(source_.size())), source_.size(), true};
}

std::string_view Cursor::bytes_at(std::uint64_t offset, std::size_t wanted) {
  if (offset >= source_.size()) throw cut();
  const std::uint64_t end = std::min(offset + wanted, source_.size());
  if (offset < buffer_offset_ || end > buffer_offset_ + buffer_.size()) {
    // What is left of the buffer is kept, since a compressed source goes back only by starting again.
    const bool overlaps = offset >= buffer_offset_ && offset < buffer_offset_ + buffer_.size();
    buffer_.erase(0, overlaps ? offset - buffer_offset_ : buffer_.size());
    buffer_offset_ = offset;
    buffer_ += source_.read_some(offset + buffer_.size(), std::max(wanted, buffer_bytes));
  }
  return std::string_view(buffer_).substr(offset - buffer_offset_);
}

std::uint64_t Cursor::varint(Range& rest) {
  const std::string_view bytes = bytes_at(rest.begin, protozero::max_varint_length).substr(0, rest.size());
  const char* at = bytes.data();
  try {
    const std::uint64_t value = protozero::decode_varint(&at, at + bytes.size());
    rest.begin += static_cast<std::uint64_t>(at - bytes.data());
    return value;
  } catch (const protozero::end_of_buffer_exception&) {
    throw rest.begin + bytes.size() >= source_.size() ? cut() : overrun(rest.begin);
  } catch (const protozero::varint_too_long_exception&) {
    throw Fault("a number is longer than 10 bytes", rest.begin);
  }
}

std::uint64_t Cursor::fixed(Range& rest, std::size_t bytes) {
  if (bytes > rest.size()) throw overrun(rest.begin);
  const std::string_view found = bytes_at(rest.begin, bytes);
  if (found.size() < bytes) throw cut();
  std::uint64_t value = 0;
  std::memcpy(&value, found.data(), bytes);
  rest.begin += bytes;
  return value;
}

std::optional<Field> Cursor::next(Range& rest) {
  if (rest.begin > source_.size()) throw cut();
  if (rest.size() == 0 || (rest.end == whole_file.end && rest.begin == source_.size())) return std::nullopt;
  const std::uint64_t start = rest.begin;
  const std::uint64_t key = varint(rest);
  Field field{key / 8, static_cast<Wire>(key % 8), {rest.begin, rest.begin}, 0};
  if (field.number == 0 || key > UINT32_MAX) throw Fault("these bytes are not the start of a field", start);
  std::uint64_t length = 0;
  switch (field.wire) {
    case Wire::varint: field.integer = varint(rest); break;
    case Wire::fixed32: length = 4; break;
    case Wire::fixed64: length = 8; break;
    case Wire::length_delimited:
      length = varint(rest);
      field.value.begin = rest.begin;
      break;
    default: throw Fault("these bytes are not the start of a field", start);
  }
  if (length > rest.size()) throw overrun(start);
  rest.begin += length;
  field.value.end = rest.begin;
  return field;
}

std::string Cursor::text(Range range) {
  if (range.size() == 0) return {};
  if (range.end > source_.size()) throw cut();
  const std::string_view found = bytes_at(range.begin, range.size());
  if (found.size() < range.size()) throw cut();
  return std::string(found.substr(0, range.size()));
}

}  // namespace lens::onnx
