#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <lens/abi/source.h>

namespace orbax {

inline constexpr std::size_t crc_bytes = 4;
// An offset and a length for each inner chunk.
inline constexpr std::size_t index_entry_bytes = 16;

// Of up to 8 bytes.
std::uint64_t little_endian(std::string_view bytes);

// Whether the last four bytes are the CRC-32C of those before them.
bool ends_with_its_crc(std::string_view bytes);

// Stops soon after `enough_bytes`.
std::string unzstd(std::string_view compressed, std::size_t enough_bytes);

// A shard as Orbax writes it: one zstd frame and then its index, which is verified when the frame has been read.
const lens_codec* zstd_then_index();

}  // namespace orbax
