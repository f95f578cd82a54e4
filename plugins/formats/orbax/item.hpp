// An item: the folder of one saved tree.
#pragma once

#include "formats/orbax/reading.hpp"

namespace orbax {

// Damaged or not.
bool is_item(const Folder& folder);

bool has_step_file(const Folder& folder);

void add_item(const Folder& folder, const std::string& prefix, Reading& reading);

}  // namespace orbax
