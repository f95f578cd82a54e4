// All that is asked of libhdf5. This runs only in a process of its own: see inspector.hpp.
#pragma once

#include <cstdint>

namespace hdf5 {

// Processor time for one object, or for a thousand of its links or chunks. SIGPROF ends the process after it.
inline constexpr int max_step_seconds = 2;

// Answers requests until the socket closes.
void serve_objects(int socket, std::uint64_t file_bytes);

}  // namespace hdf5
