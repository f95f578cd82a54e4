// Reads a protocol buffer by byte range, so that large values are skipped and never loaded.
#pragma once

#include <lens/sdk/source.hpp>
#include <optional>
#include <protozero/types.hpp>
#include <string>

namespace lens::onnx {

using Wire = protozero::pbf_wire_type;

// Damage after which the next field cannot be found.
class Fault : public Error {
 public:
  Fault(const std::string& cause, std::uint64_t offset, bool ends_early = false)
      : Error(LENS_DAMAGED, cause), offset_bytes(offset), is_cut(ends_early) {}

  std::uint64_t offset_bytes;
  bool is_cut;
};

struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const { return end - begin; }
};

// The outermost message has no length. It ends with the file, and a field that reaches further was cut.
inline constexpr Range whole_file{0, INT64_MAX};

struct Field {
  std::uint64_t number;
  Wire wire;
  Range value;            // may reach past the end of a file that is cut
  std::uint64_t integer;  // of a varint

  [[nodiscard]] bool has_length() const { return wire == Wire::length_delimited; }
};

class Cursor {
 public:
  explicit Cursor(const Source& source) : source_(source) {}

  // These take from the front of `rest`.
  std::uint64_t varint(Range& rest);
  std::uint64_t fixed(Range& rest, std::size_t bytes);
  std::optional<Field> next(Range& rest);

  // The caller limits its size.
  std::string text(Range range);

 private:
  // At least `wanted` bytes, unless the file ends first.
  std::string_view bytes_at(std::uint64_t offset, std::size_t wanted);
  [[nodiscard]] Fault cut() const;

  Source source_;
  std::uint64_t buffer_offset_ = 0;
  std::string buffer_;
};

}  // namespace lens::onnx
