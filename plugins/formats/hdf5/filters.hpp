// Undoes the filters of a chunk. The library's own are not used, so chunks are decoded side by side.
#pragma once

#include <span>

#include "formats/hdf5/object.hpp"

namespace hdf5 {

// The name of the first filter that a chunk needs and that lens does not have.
std::optional<std::string> missing_filter(const Dataset& dataset);

// Exactly `decoded_bytes`, or an Error of LENS_DAMAGED.
std::string decode_chunk(std::string bytes, std::span<const Filter> filters, std::uint32_t skipped_filters,
                         std::size_t decoded_bytes);

}  // namespace hdf5
