#include "transports/file/page_cache.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "support.hpp"

namespace {

constexpr std::size_t mib = 1 << 20;

double cached_share(int file, std::size_t offset, std::size_t length) {
  void* pages = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, file, static_cast<off_t>(offset));
  std::vector<unsigned char> flags(length / ::getpagesize());
  REQUIRE(::mincore(pages, length, flags.data()) == 0);
  ::munmap(pages, length);
  const auto cached = std::ranges::count_if(flags, [](unsigned char flag) { return (flag & 1) != 0; });
  return static_cast<double>(cached) / static_cast<double>(flags.size());
}

TEST_CASE("a cold range is brought into the page cache, and the file's start is not") {
  // In the working folder, since /tmp may be memory.
  std::string path = "page-cache-XXXXXX";
  const int file = ::mkstemp(path.data());
  REQUIRE(file >= 0);
  ::unlink(path.c_str());
  const std::string bytes = lens::core::Random(1).bytes(24 * mib);
  REQUIRE(::write(file, bytes.data(), bytes.size()) == std::ssize(bytes));
  ::fsync(file);
  ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  if (cached_share(file, 0, bytes.size()) > 0) {
    MESSAGE("skipped: this file system keeps its files in memory");
  } else {
    PageCache cache;
    for (const std::size_t offset : {8 * mib, 12 * mib, 16 * mib}) cache.load(file, offset, 4 * mib);
    cache.load(file, 23 * mib, 4 * mib);  // as if the file had shrunk
    CHECK(cached_share(file, 8 * mib, 12 * mib) == 1);
    CHECK(cached_share(file, 0, 4 * mib) == 0);
  }
  ::close(file);
}

}  // namespace
