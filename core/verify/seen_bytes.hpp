#pragma once

#include "catalog/open_files.hpp"

namespace lens::core {

// Adds a checksum of the bytes at fault to the key of each mismatch that a format has reported, so that a baseline
// accepts it for that content alone.
void key_mismatches_by_content(Checkpoint& checkpoint);

}  // namespace lens::core
