// The records around an item's values. No checksum covers them, and torch cannot load the item without them.
#pragma once

#include <lens/sdk/source.hpp>

namespace dcp {

// Checks an archive's directory against its members, from its first and last few KiB. LENS_DAMAGED if they disagree.
void check_ends(const lens::Source& archive);

// zstd for an archive of one tensor. It decodes a little ahead of its reader, so that it has seen the stream end
// properly, and has made the same check, before it gives up the last of the values.
const lens_codec* checked_zstd();

}  // namespace dcp
