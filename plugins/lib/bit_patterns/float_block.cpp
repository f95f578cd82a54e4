#include "float_block.hpp"

#include <cmath>
#include <cstring>
#include <lens/sdk/dtype.hpp>
#include <lens/sdk/error.hpp>

namespace lens::bit_patterns {
namespace {

constexpr FloatLayout with_infinity(std::uint64_t mask, std::uint64_t infinity) {
  return {mask, infinity - 1, {mask, infinity + 1, mask}, {mask, infinity, mask}};
}

constexpr FloatLayout with_nan_last(std::uint64_t mask) {
  return {mask, mask - 1, {mask, mask, mask}, {mask, mask, mask}};
}

FloatLayout layout_of(lens_dtype dtype) {
  constexpr PatternRange negative_zero{0xFF, 0x80, 0x80};
  switch (dtype) {
    case LENS_F64: return with_infinity(0x7FFF'FFFF'FFFF'FFFF, 0x7FF0'0000'0000'0000);
    case LENS_F32: return with_infinity(0x7FFF'FFFF, 0x7F80'0000);
    case LENS_BF16: return with_infinity(0x7FFF, 0x7F80);
    case LENS_F16: return with_infinity(0x7FFF, 0x7C00);
    case LENS_F8_E5M2: return with_infinity(0x7F, 0x7C);
    case LENS_F8_E4M3: return with_nan_last(0x7F);
    case LENS_F8_E8M0: return with_nan_last(0xFF);
    case LENS_F8_E4M3FNUZ:
    case LENS_F8_E5M2FNUZ: return {0x7F, 0x7F, negative_zero, negative_zero};
    default: throw Error(LENS_FAILED, "the bit layout of " + std::string(traits(dtype).name) + " is not known");
  }
}

template <class Stored>
Stored load(const Patterns& patterns, std::size_t position) {
  Stored stored;
  std::memcpy(&stored, static_cast<const Stored*>(patterns.data) + position, sizeof stored);
  return stored;
}

}  // namespace

FloatBlock::FloatBlock(lens_dtype type, const void* data, std::size_t count, std::uint64_t first)
    : dtype(type),
      layout(layout_of(dtype)),
      patterns{data, count, traits(dtype).bytes},
      first_element(first),
      largest_magnitude(largest(patterns, layout.magnitude_mask)) {}

FloatBlock::FloatBlock(const Block& block)
    : dtype(block.dtype()),
      layout(layout_of(dtype)),
      patterns{block.raw<std::byte>().data(), block.size(), traits(dtype).bytes},
      first_element(block.first_element()),
      largest_magnitude(
          block.shared(largest_magnitude_name, [this] { return largest(patterns, layout.magnitude_mask); })) {}

std::optional<std::uint64_t> FloatBlock::find(const PatternRange& range) const {
  const std::size_t position = find_first(patterns, range);
  return position < patterns.count ? std::optional(first_element + position) : std::nullopt;
}

double FloatBlock::magnitude_at(std::size_t position) const {
  switch (patterns.bytes_each) {
    case 1: return std::abs(pattern_value(dtype, load<std::uint8_t>(patterns, position)));
    case 2: return std::abs(pattern_value(dtype, load<std::uint16_t>(patterns, position)));
    case 4: return std::abs(load<float>(patterns, position));
    default: return std::abs(load<double>(patterns, position));
  }
}

}  // namespace lens::bit_patterns
