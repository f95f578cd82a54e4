// INT4 as torch packs it for its CPU kernel: in blocks of rows, each column by column, with two rows to a byte.
#pragma once

#include <atomic>

#include "lib/integer_codes/candidate.hpp"

namespace lens::torchao {

// The packing depends on the instruction set of the machine that wrote it, which the file does not name.
struct RowOrder {
  std::uint64_t block_rows;
  bool has_halves;  // a byte holds rows that are half a block apart, and not neighbours. Never in a short last block.
};

// A `WeightSpec::Decode`. The codes are part 0, and `factors` is [groups, rows, 2]: a scale, and the value of code 8.
class CpuInt4 {
 public:
  CpuInt4(integer::Matrix matrix, std::uint64_t group_size, integer::Part factors)
      : matrix_(matrix), group_size_(group_size), factors_(factors) {}

  // LENS_UNSUPPORTED if the values do not show the order.
  void operator()(const Parts& parts, std::uint64_t first_element, std::span<float> out) const;

 private:
  class Band;

  [[nodiscard]] const RowOrder& find_order(const Parts& parts) const;

  integer::Matrix matrix_;
  std::uint64_t group_size_;
  integer::Part factors_;
  std::shared_ptr<std::atomic<const RowOrder*>> order_ = std::make_shared<std::atomic<const RowOrder*>>(nullptr);
};

}  // namespace lens::torchao
