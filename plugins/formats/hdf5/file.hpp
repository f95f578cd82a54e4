// One HDF5 file, by itself or in an archive.
#pragma once

#include <lens/sdk/format.hpp>

#include "lib/file_names/waiting_formats.hpp"

namespace hdf5 {

inline constexpr std::string_view signature = file_names::hdf5.signature;

struct File {
  lens::Source source;
  std::uint64_t offset_bytes = 0;  // in its archive; unknown if it is compressed there
  std::optional<std::uint32_t> crc = std::nullopt;
  std::optional<lens::Finding> cut = std::nullopt;  // of its archive, which is then reported with the lost tensors
};

// Where the signature lies: at the start, or after a user block.
std::optional<std::uint64_t> find_superblock(const lens::Source& source);

void describe_file(const File& file, lens::Catalog& catalog);

}  // namespace hdf5
