#include "formats/hdf5/memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace hdf5 {
namespace {

constexpr rlim_t budget_bytes = rlim_t{768} << 20;
constexpr std::size_t least_buffer_bytes = 64 << 10;

bool has_whole_budget = false;
rlim_t inherited_bytes = 0;  // the child starts with all of its parent's address space
rlimit inherited_limit{RLIM_INFINITY, RLIM_INFINITY};

void allow_beside_budget(rlim_t bytes) {
  if (inherited_bytes == 0) return;
  const rlimit limit{std::min(inherited_limit.rlim_cur, inherited_bytes + budget_bytes + bytes),
                     inherited_limit.rlim_max};
  setrlimit(RLIMIT_AS, &limit);
}

}  // namespace

void limit_memory() {
  void* trial = mmap(nullptr, budget_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  has_whole_budget = trial != MAP_FAILED && munmap(trial, budget_bytes) == 0;
  std::array<char, 64> text{};
  if (const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
      file >= 0 && read(file, text.data(), text.size() - 1) > 0) {
    inherited_bytes = std::strtoull(text.data(), nullptr, 10) * getpagesize();
  }
  getrlimit(RLIMIT_AS, &inherited_limit);
  allow_beside_budget(0);
  // The host's handler is for the host's process.
  std::set_new_handler(nullptr);
  errno = 0;
}

void exit_if_starved() {
  if (errno == ENOMEM && !has_whole_budget) _exit(starved_exit_code);
}

void* untouched_buffer(std::size_t bytes) {
  static void* pages = nullptr;
  static std::size_t mapped_bytes = 0;
  if (bytes <= mapped_bytes) return pages;
  if (pages != nullptr) munmap(pages, mapped_bytes);
  mapped_bytes = std::max(bytes, least_buffer_bytes);
  allow_beside_budget(mapped_bytes);
  // Shared pages do not count towards `ulimit -d`.
  pages = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) _exit(starved_exit_code);
  return pages;
}

}  // namespace hdf5
