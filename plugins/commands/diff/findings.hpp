#pragma once

#include <lens/sdk/finding.hpp>

#include "entry.hpp"

namespace lens::diff {

// One for each cause of a difference that is not allowed, with all of its tensors.
std::vector<Finding> findings_of(const Outcome& outcome);

}  // namespace lens::diff
