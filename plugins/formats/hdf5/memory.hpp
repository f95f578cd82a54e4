// The memory of the library's process. To need more than its budget is the file's fault. To be refused less is not.
#pragma once

#include <cstddef>

namespace hdf5 {

inline constexpr int starved_exit_code = 2;
inline constexpr int over_budget_exit_code = 3;

// Sets the budget, and notes whether the system grants all of it.
void limit_memory();

// Ends the process if the system refused memory within the budget. libhdf5 reports that as any other failure, passes
// over it, or crashes, and only errno tells. Safe in a signal handler.
void exit_if_starved();

// For what the library must be given and the driver never fills. It takes addresses only, and none of the budget.
// Valid until the next call.
void* untouched_buffer(std::size_t bytes);

}  // namespace hdf5
