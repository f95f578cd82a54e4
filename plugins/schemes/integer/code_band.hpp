#pragma once

#include <memory>

#include "kernels.hpp"
#include "layout.hpp"

namespace lens::integer {

// Where row j of eight lies in one of AWQ's words, in nibbles.
constexpr unsigned awq_nibble(unsigned row) { return row / 2 + row % 2 * 4; }

// The codes of some rows, still packed, but row after row however they were stored.
class CodeBand {
 public:
  CodeBand(const Layout& layout, const Parts& parts, Rows rows);

  // The result points into this band, or into `scratch`, which has a byte for each column.
  [[nodiscard]] Codes row(std::uint64_t row, std::span<std::uint8_t> scratch) const;

 private:
  void allocate(Rows rows, std::size_t row_bytes);
  void read_rows(const Parts& parts, Rows rows, std::size_t row_elements);
  void read_gptq(const Parts& parts, Rows rows);
  void read_awq(const Parts& parts, Rows rows);

  Layout layout_;
  std::uint64_t first_row_ = 0;
  std::size_t row_bytes_ = 0;
  std::unique_ptr<std::uint32_t[]> words_;
};

}  // namespace lens::integer
