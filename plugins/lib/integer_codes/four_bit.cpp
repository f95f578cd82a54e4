#include "four_bit.hpp"

#include <cstring>

#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::integer {
namespace {

using quantization::divide_up;
using ValuePair = float __attribute__((vector_size(8)));
using FourValues = float __attribute__((vector_size(16)));
// The two values of each byte.
using ValuePairs = std::array<ValuePair, 256>;

std::vector<float> floats(const Parts& parts, Part part, std::uint64_t first, std::uint64_t end) {
  std::vector<float> values(end - first);
  quantization::read_floats(parts, part.index, part.dtype, first, values);
  return values;
}

ValuePairs read_pairs(const Parts& parts, Part table) {
  const std::vector<float> values = floats(parts, table, 0, 16);
  ValuePairs pairs;
  for (std::size_t byte = 0; byte < pairs.size(); ++byte) pairs[byte] = ValuePair{values[byte >> 4], values[byte & 15]};
  return pairs;
}

std::vector<float> read_centered_scales(const Parts& parts, Part part, const Centered& centered, std::uint64_t first,
                                        std::uint64_t end) {
  std::vector<std::int8_t> codes(end - first);
  parts.read(part.index, first, std::span(codes));
  const std::uint64_t first_outer = first / centered.block_size;
  const std::vector<float> factors = floats(parts, centered.factors, first_outer, divide_up(end, centered.block_size));
  const float mean = floats(parts, centered.mean, 0, 1).front();
  std::vector<float> scales(codes.begin(), codes.end());
  quantization::for_each_segment(first, scales, centered.block_size, [&](const quantization::Segment& block) {
    for (float& scale : block.out) scale = scale / factors[block.row - first_outer] + mean;
  });
  return scales;
}

std::vector<float> read_scales(const Parts& parts, const FourBit& layout, std::uint64_t first, std::uint64_t end) {
  if (layout.centered) return read_centered_scales(parts, layout.absmax, *layout.centered, first, end);
  if (!layout.nested) return floats(parts, layout.absmax, first, end);
  const Nested& nested = *layout.nested;
  std::vector<std::uint8_t> codes(end - first);
  parts.read(layout.absmax.index, first, std::span(codes));
  const std::vector<float> table = floats(parts, nested.table, 0, 256);
  const std::uint64_t first_outer = first / nested.block_size;
  const std::vector<float> outer = floats(parts, nested.absmax, first_outer, divide_up(end, nested.block_size));
  std::vector<float> scales(codes.size());
  const std::uint8_t* code = codes.data();
  quantization::for_each_segment(first, scales, nested.block_size, [&](const quantization::Segment& block) {
    for (float& scale : block.out) scale = table[*code++] * outer[block.row - first_outer] + nested.offset;
  });
  return scales;
}

void decode_run(const ValuePairs& pairs, const std::uint8_t* bytes, std::size_t nibble, float scale,
                std::span<float> out) {
  const auto one = [&](std::size_t at) { out[at] = pairs[bytes[(nibble + at) / 2]][(nibble + at) % 2] * scale; };
  std::size_t at = 0;
  if (nibble % 2 == 1) one(at++);
#pragma GCC unroll 4
  for (const std::uint8_t* next = bytes + (nibble + at) / 2; at + 4 <= out.size(); at += 4, next += 2) {
    const FourValues values = __builtin_shufflevector(pairs[next[0]], pairs[next[1]], 0, 1, 2, 3) * scale;
    std::memcpy(&out[at], &values, sizeof values);
  }
  while (at < out.size()) one(at++);
}

}  // namespace

void FourBit::operator()(const Parts& parts, std::uint64_t first_element, std::span<float> out) const {
  if (out.empty()) return;
  const std::uint64_t end = first_element + out.size();
  const std::size_t element_codes = 2 * element_bytes;
  const std::uint64_t first_stored = first_element / element_codes;
  const std::size_t stored_count = divide_up(end, element_codes) - first_stored;
  std::vector<std::uint8_t> bytes(stored_count * element_bytes);
  parts.read(0, first_stored, stored_count, bytes.data());

  const ValuePairs pairs = read_pairs(parts, table);
  const std::vector<float> scales = read_scales(parts, *this, first_element / block_size, divide_up(end, block_size));
  const float* scale = scales.data();
  std::size_t nibble = first_element % element_codes;
  quantization::for_each_segment(first_element, out, block_size, [&](const quantization::Segment& block) {
    decode_run(pairs, bytes.data(), nibble, *scale++, block.out);
    nibble += block.out.size();
  });
}

}  // namespace lens::integer
