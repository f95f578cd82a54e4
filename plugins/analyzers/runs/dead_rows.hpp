// The rows of an embedding or a head that training never reached: all their values are zero, or next to it.
#pragma once

#include <fmt/core.h>

#include <string>

#include "lib/bit_patterns/kernels.hpp"
#include "run_list.hpp"

namespace lens::runs {

struct DeadRows {
  static constexpr std::size_t most_ranges = 12;

  struct Range {
    std::uint64_t first;
    std::uint64_t last;
  };

  std::uint64_t count = 0;
  std::vector<Range> ranges;  // the first few

  // `block` holds whole rows of floating-point values. A live row costs one look, at its first value.
  void update(const Elements& block, std::size_t row_length, std::uint64_t vanishing_pattern) {
    const std::uint64_t mask = ~std::uint64_t{0} >> (65 - 8 * block.width);
    const std::size_t size = block.size();
    for (std::size_t i = 0; i < size; i += row_length) {
      const auto top_byte = std::to_integer<std::uint64_t>(block.bytes[(i + 1) * block.width - 1]);
      if (((top_byte << (8 * block.width - 8)) & mask) > vanishing_pattern) continue;
      const bit_patterns::Patterns row{&block.bytes[i * block.width], row_length, block.width};
      if (bit_patterns::find_first(row, {mask, vanishing_pattern + 1, mask}) < row_length) continue;
      const std::uint64_t id = (block.first + i) / row_length;
      append({id, id});
      ++count;
    }
  }

  void merge(const DeadRows& next) {
    for (const Range& range : next.ranges) append(range);
    count += next.count;
  }

  // "0, 900-999"
  [[nodiscard]] std::string ids() const {
    std::string text;
    std::uint64_t listed = 0;
    for (const auto& [first, last] : ranges) {
      text += fmt::format("{}{}", listed == 0 ? "" : ", ", first);
      if (last > first) text += fmt::format("-{}", last);
      listed += last - first + 1;
    }
    return listed == count ? text : fmt::format("{} and {} more", text, count - listed);
  }

 private:
  void append(const Range& range) {
    if (!ranges.empty() && ranges.back().last + 1 == range.first) {
      ranges.back().last = range.last;
    } else if (ranges.size() < most_ranges) {
      ranges.push_back(range);
    }
  }
};

}  // namespace lens::runs
