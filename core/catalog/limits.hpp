// Bounds on what a file can make the host do. docs/limits.md states them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lens::core::limits {

inline constexpr std::size_t tensors = 2'000'000;
// Files that bring a checkpoint above this are described twice: first only to count their tensors.
inline constexpr std::size_t uncounted_tensors = 600'000;
// A folder's index of archives that hold archives is three deep.
inline constexpr std::size_t nesting = 8;
// Views can repeat their storage without bound, and each repetition is read. The allowance for a whole checkpoint is
// this much, plus a multiple of what it stores.
inline constexpr std::uint64_t repeated_bytes = std::uint64_t{2} << 30;
inline constexpr std::uint64_t repeats_per_stored_byte = 4;
// The same for one piece whose layout is learned only as it is read.
inline constexpr std::uint64_t repeated_bytes_per_piece = std::uint64_t{256} << 20;
// Bounds the time that a small file can take, whether by compression, fill values or far strides. The multiple is above
// deflate's best ratio, so only a checkpoint that is almost all one value can reach it.
inline constexpr std::uint64_t expanded_bytes = std::uint64_t{4} << 30;
inline constexpr std::uint64_t expansion_per_stored_byte = 1100;

}  // namespace lens::core::limits
