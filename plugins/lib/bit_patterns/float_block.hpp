// Floating-point values as bit patterns. Without their sign, patterns are in the order of their magnitudes, and those
// of infinity and NaN come last. So the largest pattern of a block tells a detector whether to look any closer.
#pragma once

#include <cstdint>
#include <lens/sdk/analyzer.hpp>
#include <optional>

#include "kernels.hpp"

namespace lens::bit_patterns {

struct FloatLayout {
  std::uint64_t magnitude_mask;
  std::uint64_t largest_finite;
  PatternRange nan;
  PatternRange non_finite;

  // The FNUZ types are the exception to the order: their NaN has the pattern of -0.
  [[nodiscard]] bool nan_is_negative_zero() const { return nan.mask != magnitude_mask; }
};

inline constexpr const char* largest_magnitude_name = "lens.largest-magnitude/1";

// For an analyzer that has come by it anyway, so that those which run after it need not search.
inline void share_largest_magnitude(const Block& block, std::uint64_t pattern) {
  static_cast<void>(block.shared(largest_magnitude_name, [pattern] { return pattern; }));
}

struct FloatBlock {
  // `type` is a real floating-point type.
  FloatBlock(lens_dtype type, const void* data, std::size_t count, std::uint64_t first);
  // Of a block of such a type. Analyzers share the search for its largest magnitude.
  explicit FloatBlock(const Block& block);

  // The index in the tensor of the block's first element in the range.
  [[nodiscard]] std::optional<std::uint64_t> find(const PatternRange& range) const;
  // Of the element at a position in the block.
  [[nodiscard]] double magnitude_at(std::size_t position) const;

  lens_dtype dtype;
  FloatLayout layout;
  Patterns patterns;
  std::uint64_t first_element;
  std::uint64_t largest_magnitude;  // as a pattern, finite or not
};

}  // namespace lens::bit_patterns
