// Reads a chunked dataset in row-major order, decoding each chunk once.
#pragma once

#include <memory>

#include "formats/hdf5/object.hpp"

namespace hdf5 {

// The decoded size of the chunks that a pass in row-major order is in the middle of at one time.
std::uint64_t band_bytes(const Dataset& dataset);

// Holds decoded chunks until all of their values have been used. One serves a whole file, on any thread.
class ChunkCache;
std::shared_ptr<ChunkCache> make_chunk_cache();

// `file_offset` is where `source` begins in its file, for messages.
lens::TensorSpec::Read chunk_reader(const lens::Source& source, std::uint64_t file_offset,
                                    std::shared_ptr<const Dataset> dataset, std::shared_ptr<ChunkCache> cache);

}  // namespace hdf5
