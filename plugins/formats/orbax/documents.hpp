// The files beside an item's arrays that Orbax parses as it restores them.
#pragma once

#include <lens/sdk/source.hpp>

#include "formats/orbax/reading.hpp"
#include "formats/orbax/tree.hpp"

namespace orbax {

// `tree` is null if the item has no readable _METADATA.
void check_documents(const Folder& item, const Tree* tree, Reading& reading);

// Whether a msgpack file holds arrays, as Flax encodes them. Throws a Fault unless it is one whole map.
bool holds_arrays(const lens::Source& file);

}  // namespace orbax
