// What Keras puts around its HDF5 files: the .keras archive, and the map of sharded weights.
#pragma once

#include <lens/sdk/format.hpp>

namespace hdf5 {

bool is_keras_archive(const lens::Target& target);
void describe_archive(const lens::Source& source, lens::Catalog& catalog);

bool is_shard_map(const lens::Target& target);
void describe_shards(const lens::Target& target, lens::Catalog& catalog);

}  // namespace hdf5
