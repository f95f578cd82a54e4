// An array's metadata, in either version of zarr.
#pragma once

#include "formats/orbax/dtypes.hpp"

namespace orbax {

struct ShardIndex {
  bool is_at_start;
  bool has_crc;
};

struct ZarrArray {
  lens::Shape shape;
  ElementType type;
  lens::Shape cell_shape;   // of what one key holds: a chunk, or a shard of chunks
  lens::Shape chunk_shape;  // of what is compressed by itself
  lens::Shape axis_order;   // within a chunk, outermost first
  std::optional<ShardIndex> index;
  bool is_zstd = false;
  bool is_big_endian = false;
  bool keys_begin_with_c = false;
  std::string separator;
  Json fill_value;

  [[nodiscard]] std::string key_of(const lens::Shape& cell) const;
};

// Sets the shape and the type first, so that an array with a feature that lens does not read can still be listed.
void read_zarr2(const Json& metadata, ZarrArray& array);
void read_zarr3(const Json& metadata, ZarrArray& array);

}  // namespace orbax
