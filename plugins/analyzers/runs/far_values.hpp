// Where the values that no weight has begin and end. Foreign bytes leave many of them close together.
#pragma once

#include <bit>
#include <lens/sdk/dtype.hpp>

#include "lib/bit_patterns/float_block.hpp"
#include "run_list.hpp"

namespace lens::runs {

// The pattern of a magnitude, rounded down. FP8 is scaled to fill its range, so it has no pattern for a size.
inline std::optional<std::uint64_t> magnitude_pattern(lens_dtype dtype, double magnitude) {
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude));
  switch (dtype) {
    case LENS_F64: return std::bit_cast<std::uint64_t>(magnitude);
    case LENS_F32: return single;
    case LENS_BF16: return single >> 16;
    case LENS_F16:
      if (magnitude < 0x1p-14) return static_cast<std::uint64_t>(magnitude * 0x1p24);
      return std::min((single - (112U << 23)) >> 13, 0x7C00U);
    default: return std::nullopt;
  }
}

struct FarValues {
  std::uint64_t count = 0;
  std::uint64_t first = 0;
  std::uint64_t last = 0;

  void update(const bit_patterns::FloatBlock& block, std::optional<std::uint64_t> far_pattern) {
    const std::uint64_t mask = block.layout.magnitude_mask;
    const bit_patterns::PatternRange far =
        far_pattern ? bit_patterns::PatternRange{mask, *far_pattern, mask} : block.layout.non_finite;
    if (block.largest_magnitude < far.low && !block.layout.nan_is_negative_zero()) return;
    const std::optional<std::uint64_t> start = block.find(far);
    if (!start) return;
    switch (block.patterns.bytes_each) {
      case 1: return add<std::uint8_t>(block, far, *start);
      case 2: return add<std::uint16_t>(block, far, *start);
      case 4: return add<std::uint32_t>(block, far, *start);
      default: return add<std::uint64_t>(block, far, *start);
    }
  }

  void merge(const FarValues& next) {
    if (next.count == 0) return;
    if (count == 0) first = next.first;
    last = next.last;
    count += next.count;
  }

 private:
  template <class Word>
  void add(const bit_patterns::FloatBlock& block, const bit_patterns::PatternRange& far, std::uint64_t start) {
    const auto* data = static_cast<const std::byte*>(block.patterns.data);
    const auto is_far = [data, mask = Word(far.mask), low = Word(far.low), span = Word(far.high - far.low)](auto i) {
      Word word;
      std::memcpy(&word, data + i * sizeof word, sizeof word);
      return static_cast<Word>((word & mask) - low) <= span;
    };
    std::size_t end = block.patterns.count;
    while (!is_far(end - 1)) --end;
    std::uint32_t found = 0;
    std::size_t i = start - block.first_element;
    // A diverged tensor is all NaN, and compilers vectorize a loop of a fixed length.
    for (constexpr std::size_t batch = 128; i + batch <= end; i += batch) {
      Word in_batch = 0;
      for (std::size_t j = 0; j < batch; ++j) in_batch += is_far(i + j);
      found += in_batch;
    }
    for (; i < end; ++i) found += is_far(i);
    merge({found, start, block.first_element + end - 1});
  }
};

}  // namespace lens::runs
