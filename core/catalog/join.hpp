// Makes one tensor of slices of others, by viewing their storages. Nothing is read. See `lens_catalog.join`.
#pragma once

#include <span>

#include "model/finding.hpp"
#include "model/tensor.hpp"

namespace lens::core {

struct Slice {
  lens_slice place;
  const Tensor* source;
  std::string_view file;
};

// Slices that contradict each other make it lost, and add a finding.
Tensor joined_tensor(std::string name, Shape shape, std::span<const Slice> slices, std::vector<Finding>& findings);

}  // namespace lens::core
