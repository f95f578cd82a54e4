// Reads MessagePack one value at a time. Large values are passed over, and not loaded.
#pragma once

#include <cstdint>
#include <string_view>

#include "lib/pickle/input.hpp"

namespace msgpack {

// The extensions of Flax.
inline constexpr std::uint8_t array_extension = 1;
inline constexpr std::uint8_t complex_extension = 2;
inline constexpr std::uint8_t scalar_extension = 3;

enum class Type : std::uint8_t { nil, boolean, integer, negative, real, text, bytes, extension, list, map };

struct Value {
  Type type;
  // An integer's bits, the bytes of text, bytes or an extension, or the entries of a list or a map.
  std::uint64_t number = 0;
  double real = 0;
  std::uint8_t extension = 0;

  [[nodiscard]] bool has_payload() const {
    return type == Type::text || type == Type::bytes || type == Type::extension;
  }
  // The values that follow and belong to it.
  [[nodiscard]] std::uint64_t member_count() const {
    return type == Type::map ? 2 * number : type == Type::list ? number : 0;
  }
};

// The source ended before a value did.
class EndsEarly : public lens::Error {
 public:
  explicit EndsEarly(std::uint64_t needed)
      : lens::Error(LENS_DAMAGED, "the file ends inside a value"), needed_bytes(needed) {}

  std::uint64_t needed_bytes;
};

class Reader {
 public:
  explicit Reader(const lens::Source& source) : input_(source, 0) {}

  [[nodiscard]] std::uint64_t position() const { return input_.position(); }

  // Stops before a payload, which the caller takes, skips or reads as further values. LENS_DAMAGED for no valid type.
  Value next();
  // Valid until the next call. The caller limits the length.
  std::string_view take(std::size_t length);
  void skip(std::uint64_t length);

 private:
  void require(std::uint64_t length) const;
  std::uint64_t big_endian(std::size_t length);
  Value extension(std::uint64_t length);

  pickle::Input input_;
};

}  // namespace msgpack
