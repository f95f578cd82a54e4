// A line is a row, a column or an expert. Each is kept as the sum of its magnitudes and a print of a few of its values.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <vector>

#include "kernels.hpp"

namespace lens::slices {

// A tensor as one matrix, which is cut between two of its axes. A stack, such as fused experts, is cut before its last
// axis. Filters, whose last axes are short, are cut after their first.
struct Grid {
  // Each line takes 8 bytes, which is little only beside long rows.
  static constexpr std::uint64_t most_rows = std::uint64_t{1} << 24;
  static constexpr std::uint64_t most_short_rows = std::uint64_t{1} << 21;
  static constexpr std::uint64_t long_row = 1024;
  static constexpr std::uint64_t most_columns = std::uint64_t{1} << 20;

  std::uint32_t column_axis;
  std::uint64_t rows;
  std::uint64_t columns;

  // Nothing if the tensor is too small for statistics, or past the limits. Packed codes have a column for each byte.
  static std::optional<Grid> of(const Tensor& tensor);
};

struct Lines {
  std::vector<float> sums;
  std::vector<std::uint32_t> prints;

  [[nodiscard]] std::size_t size() const { return sums.size(); }
  void resize(std::size_t count);
  // Line i of the result gathers those whose position, divided by `step`, leaves i when divided by `count`.
  [[nodiscard]] Lines gathered(std::size_t step, std::size_t count) const;
};

// The bytes of packed codes are taken for FP8 values, which is enough to tell whether they are zero.
std::size_t values_per_element(const Tensor& tensor);
Values values_of(const Block& block);
// What turns a sum of `Values` into one of true magnitudes.
double unit_of(lens_dtype dtype);

// The lines of one slab, or of several.
class LineSums {
 public:
  // Returns the largest pattern without its sign.
  std::uint32_t update(const Grid& grid, Values values, std::uint64_t first_element, std::size_t count);
  void merge(const LineSums& next);

  [[nodiscard]] const Lines& rows() const { return rows_; }
  [[nodiscard]] Lines columns() const;

 private:
  void add_columns(std::size_t count, bool is_paired);
  [[nodiscard]] std::size_t place_of(std::size_t column) const;
  template <class Word>
  void add_prints(const Grid& grid, Values values, std::size_t row, std::size_t row_count, std::size_t column,
                  std::size_t length);

  std::uint64_t first_row_ = 0;
  Lines rows_;
  std::vector<std::uint32_t> column_prints_;
  std::vector<float> column_sums_;
  std::size_t first_sum_ = 0;  // They begin at a cache line, so that no vector of them lies in two.
  bool is_paired_ = false;     // then the sums of the even columns come before those of the odd ones
};

}  // namespace lens::slices
