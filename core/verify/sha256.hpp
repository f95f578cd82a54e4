#pragma once

#include "catalog/open_files.hpp"
#include "scan/cluster.hpp"

namespace lens::core {

enum class Sha256 {
  never,
  if_local,  // of the local files that were read and have a known hash
  required   // of all files. One with tensors and no known hash gives the checkpoint a failure
};

// Reads each file once more, from start to end, since that hash cannot be joined from parts.
void verify_sha256(Checkpoint& checkpoint, Sha256 wanted, Registry& registry, const Workers& workers);

}  // namespace lens::core
