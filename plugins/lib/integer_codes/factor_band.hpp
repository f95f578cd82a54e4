#pragma once

#include "kernels.hpp"
#include "layout.hpp"

namespace lens::integer {

// The scales, zero points and offsets of some rows, one for each group. Zero points are those of unsigned codes.
class FactorBand {
 public:
  FactorBand(const Layout& layout, const Parts& parts, Rows rows);

  [[nodiscard]] const Factor* factors(std::uint64_t row) const { return &factors_[start_of(row)]; }
  // Only if the layout has them.
  [[nodiscard]] const float* offsets(std::uint64_t row) const { return &offsets_[start_of(row)]; }

 private:
  [[nodiscard]] std::size_t start_of(std::uint64_t row) const {
    return (row / layout_.rows_per_scale - rows_.first) * layout_.groups;
  }

  [[nodiscard]] std::vector<float> read_grid(const Parts& parts, Part part) const;
  void read_plain_zero_points(const Parts& parts);
  void read_packed_zero_points(const Parts& parts);

  const Layout& layout_;
  Rows rows_;  // of scales
  std::vector<Factor> factors_;
  std::vector<float> offsets_;
};

}  // namespace lens::integer
