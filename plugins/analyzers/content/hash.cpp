#include "hash.hpp"

#include <lens/abi/analyzer.h>
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // picks the widest vectors at run time
#endif

#include <array>

namespace lens::content {
namespace {

static_assert(LENS_MAX_BLOCK_ELEMENTS == 65'536 && LENS_MAX_SLAB_ELEMENTS == 2'097'152,
              "stored hashes depend on how tensors are cut");

Hash xxh3(const void* data, std::size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.high64, hash.low64};
}

// A hash and a number, as the method spells them.
std::array<char, 24> spell(const Hash& hash, std::uint64_t number) {
  std::array<char, 24> bytes{};
  for (std::size_t i = 0; i < 8; ++i) {
    bytes[7 - i] = static_cast<char>(hash.high >> (8 * i));
    bytes[15 - i] = static_cast<char>(hash.low >> (8 * i));
    bytes[16 + i] = static_cast<char>(number >> (8 * i));
  }
  return bytes;
}

}  // namespace

std::string Hash::text() const {
  std::string text = "xxh3-128-blocks:00000000000000000000000000000000";
  const auto put = [&](std::uint64_t word, std::size_t end) {
    for (; word != 0; word >>= 4) text[--end] = "0123456789abcdef"[word & 15];
  };
  put(high, text.size() - 16);
  put(low, text.size());
  return text;
}

void BlockSum::update(std::span<const std::byte> block, std::uint64_t first_element) {
  const auto placed = spell(xxh3(block.data(), block.size()), first_element);
  add(xxh3(placed.data(), placed.size()));
}

Hash BlockSum::finish(std::string_view dtype_name, std::span<const std::uint64_t> shape) const {
  const auto start = spell(sum_, shape.size());
  std::string bytes;
  bytes.reserve(start.size() + 8 * shape.size() + dtype_name.size());
  bytes.append(start.data(), start.size());
  for (const std::uint64_t extent : shape) {
    for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(extent >> shift);
  }
  bytes += dtype_name;
  return xxh3(bytes.data(), bytes.size());
}

void BlockSum::add(const Hash& term) {
  sum_.low += term.low;
  sum_.high += term.high + (sum_.low < term.low ? 1 : 0);
}

}  // namespace lens::content
