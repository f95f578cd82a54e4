// Gives huge pages to the large arrays of the program and its plugins. With many tensors, a page fault for every 4 KiB
// of them would be much of the work that only one thread can do.
#include <cstdlib>
#include <new>

#include "support/memory.hpp"

void* operator new(std::size_t bytes) {
  constexpr std::size_t large_bytes = 8 << 20;
  for (;;) {
    if (void* data = std::malloc(bytes != 0 ? bytes : 1)) {
      if (bytes >= large_bytes) lens::core::prefer_huge_pages(data, bytes);
      return data;
    }
    const std::new_handler handler = std::get_new_handler();
    if (handler == nullptr) throw std::bad_alloc();
    handler();
  }
}

void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, std::size_t /*bytes*/) noexcept { std::free(data); }
