// The files beside an item's arrays that Orbax parses as it restores them.
#pragma once

#include "formats/orbax/reading.hpp"
#include "formats/orbax/tree.hpp"

namespace orbax {

// `tree` is null if the item has no readable _METADATA.
void check_documents(const Folder& item, const Tree* tree, Reading& reading);

}  // namespace orbax
