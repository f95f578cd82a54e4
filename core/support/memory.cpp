#include "support/memory.hpp"

#include <alloca.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <new>

namespace lens::core {
namespace {

constexpr int could_not_check_exit_code = 2;
constexpr const char* lack_of_memory =
    "out of memory. Raise the memory limit, use fewer workers (--num-workers), or check the checkpoint's files one by "
    "one.";
constexpr std::size_t reserve_bytes = 2 << 20;
constexpr std::size_t stack_bytes = 1 << 20;

std::atomic<bool> is_refused = false;
std::atomic<void*> reserve = nullptr;

void* map_untouched(std::size_t bytes) {
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

// Of the whole pages within. It is only advice, so a refusal does no harm.
void advise(void* data, std::size_t bytes, int advice) {
  constexpr std::size_t fewest_bytes = 256 << 10;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (bytes >= fewest_bytes && std::align(page, page, data, bytes) != nullptr)
    ::madvise(data, bytes / page * page, advice);
}

bool release_reserve() {
  void* pages = reserve.exchange(nullptr);
  return pages != nullptr && ::munmap(pages, reserve_bytes) == 0;
}

// The reserve lets a small allocation through, so that the work stops at its next check, and not inside a destructor
// or a library that cannot take an exception.
void on_refusal() {
  is_refused = true;
  if (!release_reserve()) throw std::bad_alloc();
}

// The main thread's stack grows on demand, and once the address space is used up that is a segmentation fault.
[[gnu::noinline]] void grow_stack() {
  rlimit stack{};
  ::getrlimit(RLIMIT_STACK, &stack);
  if (!has_room_for(stack_bytes)) throw std::bad_alloc();
  *static_cast<volatile char*>(alloca(std::min<rlim_t>(stack_bytes, stack.rlim_cur / 2))) = 0;
}

void fit_address_space() {
  rlimit space{};
  if (::getrlimit(RLIMIT_AS, &space) != 0 || space.rlim_cur == RLIM_INFINITY) return;
#ifdef M_ARENA_MAX
  // glibc takes 64 MiB for each thread's arena. Where that does not fit, it tries again at each allocation, and other
  // threads are refused in the meantime.
  constexpr rlim_t bytes_per_arena = 512 << 20;
  mallopt(M_ARENA_MAX, static_cast<int>(std::clamp<rlim_t>(space.rlim_cur / bytes_per_arena, 1, INT_MAX)));
#endif
  grow_stack();
}

}  // namespace

void watch_memory() {
  static const std::terminate_handler previous = std::set_terminate([] {
    exit_if_out_of_memory();
    previous();
  });
  std::set_new_handler(on_refusal);
  fit_address_space();
  reserve = map_untouched(reserve_bytes);
  if (reserve == nullptr) throw std::bad_alloc();
}

bool stop_watching_memory() {
  std::set_new_handler(nullptr);
  release_reserve();
  return is_refused.exchange(false);
}

bool was_memory_refused() { return is_refused.load(std::memory_order_relaxed); }

Error out_of_memory() {
  if (std::get_new_handler() == on_refusal) is_refused = true;
  release_reserve();
  return {LENS_UNAVAILABLE, lack_of_memory};
}

std::uint64_t usable_memory_bytes() {
  auto bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::uint64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

void prefer_huge_pages(void* data, std::size_t bytes) { advise(data, bytes, MADV_HUGEPAGE); }

void discard_pages(void* data, std::size_t bytes) { advise(data, bytes, MADV_DONTNEED); }

void trim_memory([[maybe_unused]] std::size_t tensor_count) {
#ifdef __GLIBC__
  constexpr std::size_t many_tensors = 10'000;
  if (tensor_count < many_tensors) return;
  // Otherwise glibc raises both limits to the largest block that was freed, and each thread keeps that much unused.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 20);
  malloc_trim(0);
#endif
}

bool has_room_for(std::size_t bytes) {
  void* pages = map_untouched(bytes);
  return pages != nullptr && ::munmap(pages, bytes) == 0;
}

void exit_if_out_of_memory() {
  try {
    if (!is_refused && std::current_exception()) throw;
    if (!is_refused) return;
  } catch (const std::bad_alloc&) {
    // It came from a C library, or after the watch had ended.
  } catch (...) {
    return;
  }
  std::fprintf(stderr, "lens: %s\n", lack_of_memory);
  std::_Exit(could_not_check_exit_code);
}

}  // namespace lens::core
