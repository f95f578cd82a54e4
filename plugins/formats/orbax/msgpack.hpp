#pragma once

#include <lens/sdk/source.hpp>

namespace orbax {

// Whether a msgpack file holds arrays, as Flax encodes them. Throws a Fault unless it is one whole map.
bool holds_arrays(const lens::Source& file);

}  // namespace orbax
