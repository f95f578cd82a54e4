// A virtual file driver, through which libhdf5 gets its bytes from lens's own process.
#pragma once

#include <hdf5.h>

#include <array>
#include <cstdint>
#include <string>

namespace hdf5 {

// The library's process has one file, and so one of these.
struct Driver {
  int socket = -1;
  std::uint64_t file_bytes = 0;
  std::uint64_t declared_bytes = 0;  // by the superblock

  // The library reads a few hundred bytes at a time, and each request to the host costs two switches of process.
  struct Block {
    std::uint64_t number = 0;
    std::string bytes;
  };
  std::array<Block, 16> blocks = {};

  // While this is set, a read of a dataset's values only notes where they lie.
  bool is_locating = false;
  std::uint64_t located_offset = 0;
  std::uint64_t located_bytes = 0;
};

// Negative if the library refuses the file. `driver` must outlive it.
hid_t open_through(Driver& driver);

}  // namespace hdf5
