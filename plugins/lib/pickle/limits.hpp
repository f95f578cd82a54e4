// What a pickle may cost its reader. docs/limits.md states it for users.
#pragma once

#include <cstdint>
#include <string>

#include <lens/sdk/error.hpp>

namespace pickle {

// On the memory of a document's objects.
struct Limits {
  std::uint64_t uncounted_bytes;
  // If this is more, it holds instead for a pickle whose objects can be counted before they are made.
  std::uint64_t counted_bytes = 0;
};

inline constexpr Limits plain_limits{768 << 20, std::uint64_t{2} << 30};
// A small file can hold very many objects, and may not be readable twice.
inline constexpr Limits compressed_limits{384 << 20};

constexpr Limits limits_for(bool is_compressed) { return is_compressed ? compressed_limits : plain_limits; }

// Growing containers hold up to twice what is charged, and the rest of lens needs room too.
std::uint64_t share_of_process_limit();

// Real pickles run out of memory first. This bounds the time of one that makes nothing.
inline constexpr std::uint64_t max_opcodes = 1 << 27;
// As many as the host takes.
inline constexpr std::uint64_t max_tensors = 2'000'000;

class TooLarge : public lens::Error {
 public:
  static TooLarge objects(std::uint64_t limit_bytes);
  static TooLarge opcodes();
  static TooLarge tensors();

 private:
  explicit TooLarge(const std::string& cause) : lens::Error(LENS_UNSUPPORTED, cause) {}
};

}  // namespace pickle
