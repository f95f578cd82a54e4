// The conversation with libhdf5's process. It is sent an address, asks for bytes of the file, and ends with an object.
#pragma once

#include <optional>

#include "formats/hdf5/object.hpp"

namespace hdf5 {

inline constexpr std::uint64_t max_message_bytes = 128 << 20;

struct Message {
  std::uint64_t offset_bytes;  // of the bytes that are wanted, or `lens::unknown` if an object follows
  std::uint64_t length_bytes;
};

// Both are false if the other side is gone.
bool send_all(int socket, const void* data, std::size_t length);
bool receive_all(int socket, void* out, std::size_t length);

std::string pack(Object object);
std::optional<Object> unpack(std::string_view bytes);

}  // namespace hdf5
