#pragma once

#include "catalog/open_files.hpp"
#include "scan/cluster.hpp"

namespace lens::core {

// Reads each file whose SHA-256 is known once more, from start to end, since that hash cannot be joined from parts.
// A file with tensors and no known hash gives the checkpoint a failure.
void verify_sha256(Checkpoint& checkpoint, const DigestOffer& sha256, const Workers& workers);

}  // namespace lens::core
