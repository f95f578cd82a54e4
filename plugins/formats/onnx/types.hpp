// ONNX's element types.
#pragma once

#include <lens/sdk/format.hpp>

namespace lens::onnx {

inline constexpr std::uint64_t string_type = 8;

struct Type {
  lens_dtype dtype = 0;     // of the decoded values
  std::uint64_t field = 0;  // that holds them if they are not raw
  unsigned bits = 0;        // only of a type of less than a byte
  const char* name = "";    // the same

  [[nodiscard]] bool is_floating() const { return dtype != 0 && traits(dtype).kind >= Kind::floating; }
  [[nodiscard]] std::uint64_t raw_bytes(std::uint64_t count) const;
  // Decodes the `count` values that start at bit `first_bit`.
  void unpack(const unsigned char* bytes, std::uint64_t first_bit, std::size_t count, void* out) const;
};

// Its `dtype` is 0 if it is not known.
Type type_of(std::uint64_t id);

std::uint64_t count_of(const Shape& shape);

}  // namespace lens::onnx
