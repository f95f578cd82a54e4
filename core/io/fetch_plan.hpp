// Turns the ranges that a scan will read into few, large requests, in the order in which they will be needed.
#pragma once

#include "io/source.hpp"

namespace lens::core {

// A range of a file. Time is measured in bytes scanned so far.
struct Need {
  FileRange range;
  const void* owner;  // it is of no more use once its owner is finished
  double first_time;  // when its first byte is read
  double last_time;   // when its last byte is, or its owner finishes if it is kept
  bool is_kept;       // some of it is read twice or never, so counting the reads cannot tell when to free it
};

struct Share {
  std::uint64_t offset;
  std::uint64_t end;
  const void* owner;
  std::uint64_t unread_bytes;  // `unknown` if it is kept; 0 once it is of no more use
};

// One request.
struct Chunk {
  FileSource* file;
  std::uint64_t offset;
  std::uint64_t end;
  double first_time;
  double last_time;
  std::vector<Share> shares;  // by offset

  [[nodiscard]] std::size_t size() const { return end - offset; }
};

inline constexpr std::uint64_t largest_chunk_bytes = 4 << 20;

// Chunks do not overlap, and come in the order of their first use. None but the smallest is held for longer than
// `window`, which is what lets many column shards be read side by side in bounded memory.
std::vector<Chunk> plan_chunks(std::vector<Need> needs, double window,
                               std::uint64_t largest_bytes = largest_chunk_bytes);

}  // namespace lens::core
