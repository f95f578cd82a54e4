// CRC-32 and CRC-32C. `kind` is a LENS_CHECKSUM_... value.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lens::core {

// The CRC of some bytes followed by `data`, given theirs. That of no bytes is 0.
std::uint32_t crc_extend(std::uint32_t kind, std::uint32_t crc, const std::byte* data, std::size_t length);

// The CRC of two neighbouring ranges, given each one's.
std::uint32_t crc_join(std::uint32_t kind, std::uint32_t first, std::uint32_t second, std::uint64_t second_length);

}  // namespace lens::core
