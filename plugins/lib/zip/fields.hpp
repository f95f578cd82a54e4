// What the central directory and the local headers share.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include <lens/sdk/error.hpp>

namespace zip {

// A 32-bit field holds this when its value is in the ZIP64 extra field.
inline constexpr std::uint64_t overflowed = 0xFFFFFFFF;
inline constexpr std::size_t local_header_bytes = 30;

template <class Integer>
Integer field(std::string_view record, std::size_t at) {
  if (at + sizeof(Integer) > record.size()) throw lens::damaged("a ZIP record ends early");
  std::uint64_t value = 0;
  for (std::size_t i = sizeof(Integer); i-- > 0;) value = value << 8 | static_cast<unsigned char>(record[at + i]);
  return static_cast<Integer>(value);
}

inline std::uint16_t u16(std::string_view record, std::size_t at) { return field<std::uint16_t>(record, at); }
inline std::uint32_t u32(std::string_view record, std::size_t at) { return field<std::uint32_t>(record, at); }
inline std::uint64_t u64(std::string_view record, std::size_t at) { return field<std::uint64_t>(record, at); }

// The ZIP64 extra field holds, in order, only those values that overflowed.
inline void widen(std::string_view extra, std::initializer_list<std::uint64_t*> values) {
  for (std::size_t at = 0; at + 4 <= extra.size(); at += 4U + u16(extra, at + 2)) {
    if (u16(extra, at) != 1) continue;
    std::string_view wide = extra.substr(at + 4, u16(extra, at + 2));
    for (std::uint64_t* value : values) {
      if (*value != overflowed || wide.size() < 8) continue;
      *value = u64(wide, 0);
      wide.remove_prefix(8);
    }
    return;
  }
}

}  // namespace zip
