#pragma once

#include "model/checkpoint.hpp"

namespace lens::core {

// Gives each finding that names an element or a region its coordinates, and its file and bytes if it has none.
void locate_findings(Checkpoint& checkpoint);

}  // namespace lens::core
