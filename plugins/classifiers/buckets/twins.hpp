// An expert whose tensors have the names, shapes and dtypes of an earlier one in its list has the same classes. So has
// such a layer. A checkpoint with very many tensors has few others.
#pragma once

#include <lens/sdk/tensor.hpp>
#include <span>
#include <vector>

namespace lens::buckets {

struct Twin {
  std::uint32_t original;   // the position of the tensor that stands for this one, which may be its own
  std::uint32_t number_at;  // in its name, of the number of its layer or expert
  std::uint32_t number;
};

// One for each tensor.
std::vector<Twin> find_twins(std::span<const Tensor> tensors);

}  // namespace lens::buckets
