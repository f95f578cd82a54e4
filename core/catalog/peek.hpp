#pragma once

#include <span>

#include "model/tensor.hpp"

namespace lens::core {

// See `lens_catalog.peek`. The tensor need not have been validated. Returns how many values it wrote.
std::size_t peek_values(const Tensor& tensor, std::span<double> values);

}  // namespace lens::core
