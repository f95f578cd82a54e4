#pragma once

#include "catalog/open_files.hpp"

namespace lens::core {

// Adds a checksum of the bytes at fault to the key of each mismatch that a format has reported, so that a baseline
// accepts it for that content alone.
void key_mismatches_by_content(Checkpoint& checkpoint);

// Whether a finding says that the file is cut or gone, so that it needs no second proof.
bool is_known_to_be_lost(const Checkpoint& checkpoint, std::string_view file);

}  // namespace lens::core
