// What Keras puts around its HDF5 files: the .keras archive, and the map of sharded weights.
#pragma once

#include <lens/sdk/format.hpp>

namespace hdf5 {

inline constexpr std::uint64_t max_document_bytes = 64 << 20;

bool is_keras_archive(const lens::Target& target);
void describe_archive(const lens::Target& target, lens::Catalog& catalog);

inline bool has_map_name(const lens::Target& target) { return target.file_name().ends_with(".weights.json"); }
bool is_shard_map(const lens::Target& target);
void describe_shards(const lens::Target& target, lens::Catalog& catalog);

}  // namespace hdf5
