#pragma once

#include <cstddef>
#include <functional>

namespace lens::core {

// The CPUs that this process may use: its affinity mask, capped by its container's quota.
unsigned available_cpus();

// Runs `job` for 0..count on up to `threads` threads, the caller's among them. After a failure no further job starts,
// and the failure of the lowest index is thrown, so that the message does not depend on timing.
void parallel_for(std::size_t count, unsigned threads, const std::function<void(std::size_t)>& job);

}  // namespace lens::core
