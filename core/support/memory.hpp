// Lack of memory ends a run with exit 2, whatever the code that met it made of it: a stream swallows std::bad_alloc,
// and a format may pass over what it cannot read. So a refusal is remembered, and `throw_if_cancelled` throws it.
#pragma once

#include <cstddef>

#include <lens/sdk/error.hpp>

namespace lens::core {

// From here on, each failure of operator new is remembered, in the host, the plugins and their libraries alike.
void watch_memory();
// Says whether memory was refused, and forgets it, so that the failure can be written out.
bool stop_watching_memory();
bool was_memory_refused();

// The error for a refusal, which this remembers too. It is for those that operator new did not see, as in a C library.
Error out_of_memory();

// That of the machine, or of the container if that is less.
std::uint64_t usable_memory_bytes();

// Whether the system would grant this much more.
bool has_room_for(std::size_t bytes);

// For a handler of std::terminate. It returns unless lack of memory is the cause, and allocates nothing.
void exit_if_out_of_memory();

// For a large array that is about to be filled, which would otherwise take a page fault for every 4 KiB.
void prefer_huge_pages(void* data, std::size_t bytes);
// For one that is about to be freed. The allocator would keep its pages, while its content takes new ones elsewhere.
void discard_pages(void* data, std::size_t bytes);
// Gives the pages of freed memory back to the system, after a step that took much for so many tensors. From then on
// the allocator keeps little, in the whole process.
void trim_memory(std::size_t tensor_count);

}  // namespace lens::core
