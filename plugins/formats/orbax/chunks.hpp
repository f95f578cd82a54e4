// Finds an array's chunks in the store, and describes them to the host.
#pragma once

#include "formats/orbax/store.hpp"
#include "formats/orbax/zarr.hpp"

namespace orbax {

struct Chunk {
  lens::Shape origin;
  std::optional<lens::Storage> storage = std::nullopt;  // nothing if the chunk is absent
};

// What one key holds.
struct Cell {
  std::string key;
  std::vector<Chunk> chunks;
  Failure failure;
};

std::uint64_t cell_count(const ZarrArray& array);
// With those that pad a shard at the array's edge. LENS_DAMAGED if the array's sizes overflow.
std::uint64_t chunk_count(const ZarrArray& array);

// Safe on any thread. Cells are numbered in row-major order.
Cell find_cell(const Store& store, const std::string& path, const ZarrArray& array, std::uint64_t number);

// Chunks at the edge are stored whole, and only their part inside the array is viewed.
lens::Shape extent_of(const ZarrArray& array, const Chunk& chunk);
lens::Piece piece_of(const ZarrArray& array, const Chunk& chunk, lens::StorageId storage);

}  // namespace orbax
