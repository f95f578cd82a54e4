// Finds every dataset of a file, and what stands in the way.
#pragma once

#include <memory>

#include "formats/hdf5/object.hpp"

namespace hdf5 {

// A path that leads to something other than a sound group.
struct Entry {
  std::string path;                // without the leading slash; empty for the root
  std::shared_ptr<Object> object;  // hard links share it
};

struct Contents {
  std::vector<Entry> entries;
  std::vector<std::string> absent_paths;  // which Keras's attributes promise
  std::string keras_version;
  std::uint64_t declared_bytes = 0;
  bool is_abandoned = false;  // there was too much damage to go on
};

Contents walk(const lens::Source& source);

}  // namespace hdf5
