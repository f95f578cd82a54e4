#include "small_floats.hpp"

#include <array>
#include <cstring>

namespace small_floats {
namespace {

using Pair = std::array<float, 2>;

std::array<Pair, 256> f4_pairs() {
  std::array<Pair, 256> pairs{};
  for (unsigned byte = 0; byte < pairs.size(); ++byte) {
    pairs[byte] = {lens::minifloat(byte & 0xF, 2, 1, 1), lens::minifloat(byte >> 4, 2, 1, 1)};
  }
  return pairs;
}

void decode_f4(const void* blocks, std::size_t count, std::uint64_t /*first_element*/, void* out) {
  static const std::array<Pair, 256> pairs = f4_pairs();
  const auto* bytes = static_cast<const std::uint8_t*>(blocks);
  for (std::size_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<char*>(out) + i * sizeof(Pair), pairs[bytes[i]].data(), sizeof(Pair));
  }
}

}  // namespace

lens::Encoding f4() { return {.values_per_block = 2, .bytes_per_block = 1, .decode = decode_f4}; }

}  // namespace small_floats
