// The hash `xxh3-128-blocks`. People keep it in manifests, so it never changes: another method needs another name.
//
// H is XXH3-128 without a seed, as 16 big-endian bytes. u64 is 8 little-endian bytes. A row is the last axis.
//
// 1. Take the elements in row-major order, each little-endian. A BOOL is its stored byte. A packed type, such as Q8_0,
//    gives its decoded values.
// 2. Cut them into slabs of at most 2,097,152 elements, and each slab into blocks of at most 65,536. Both cuts take as
//    many whole rows as fit. A row that does not fit is cut from its start into full pieces and a rest.
// 3. For each block take H(H(its bytes) + u64(the index of its first element)). Add these up as big-endian numbers,
//    modulo 2^128. A tensor without elements has no blocks.
// 4. The hash is H(that sum as 16 big-endian bytes + u64(rank) + u64(each extent) + the dtype's name, such as "BF16").
//
// It is written as "xxh3-128-blocks:" and 32 lower-case hex digits. It exposes accidents, but not forgery.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace lens::content {

struct Hash {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  [[nodiscard]] std::string text() const;
  std::strong_ordering operator<=>(const Hash&) const = default;
};

class BlockSum {
 public:
  void update(std::span<const std::byte> block, std::uint64_t first_element);
  void merge(const BlockSum& next) { add(next.sum_); }
  [[nodiscard]] Hash finish(std::string_view dtype_name, std::span<const std::uint64_t> shape) const;

 private:
  void add(const Hash& term);

  Hash sum_;
};

}  // namespace lens::content
