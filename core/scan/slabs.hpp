// How a tensor is cut for scanning. It depends on the shape alone, so that results do not depend on the number of
// workers, the dtype or how the tensor is stored.
#pragma once

#include "support/basics.hpp"

namespace lens::core {

struct Range {
  std::uint64_t first = 0;
  std::uint64_t count = 0;

  [[nodiscard]] std::uint64_t end() const { return first + count; }
};

class Slabs {
 public:
  Slabs(const Shape& shape, std::uint64_t element_count)
      : total_(element_count), row_(shape.empty() || total_ == 0 ? 1 : shape.back()) {}

  // An empty tensor has one empty slab.
  [[nodiscard]] std::uint64_t count() const {
    if (row_ > LENS_MAX_SLAB_ELEMENTS) return total_ / row_ * slabs_per_row();
    return std::max<std::uint64_t>(1, divide_up(total_, whole_rows(LENS_MAX_SLAB_ELEMENTS)));
  }

  [[nodiscard]] Range slab(std::uint64_t index) const {
    const std::uint64_t first = row_ > LENS_MAX_SLAB_ELEMENTS
                                    ? index / slabs_per_row() * row_ + index % slabs_per_row() * LENS_MAX_SLAB_ELEMENTS
                                    : index * whole_rows(LENS_MAX_SLAB_ELEMENTS);
    return run_at(first, total_, LENS_MAX_SLAB_ELEMENTS);
  }

  [[nodiscard]] Range block_at(std::uint64_t first, const Range& slab) const {
    return run_at(first, slab.end(), LENS_MAX_BLOCK_ELEMENTS);
  }

 private:
  [[nodiscard]] std::uint64_t slabs_per_row() const { return divide_up(row_, LENS_MAX_SLAB_ELEMENTS); }
  [[nodiscard]] std::uint64_t whole_rows(std::uint64_t most) const { return most / row_ * row_; }

  // As many whole rows as fit, or as much of one row.
  [[nodiscard]] Range run_at(std::uint64_t first, std::uint64_t end, std::uint64_t most) const {
    const std::uint64_t length = row_ <= most ? whole_rows(most) : std::min(most, row_ - first % row_);
    return {first, std::min(length, end - first)};
  }

  std::uint64_t total_;
  std::uint64_t row_;
};

}  // namespace lens::core
