// Brings ranges of files into the kernel's page cache, without copying them anywhere.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

// Safe on any thread. Failures are ignored, since the real read will meet and report them.
class PageCache {
 public:
  PageCache() = default;
  PageCache(const PageCache&) = delete;
  PageCache& operator=(const PageCache&) = delete;
  ~PageCache() {
    if (discard_ >= 0) ::close(discard_);
  }

  void load(int file, std::uint64_t offset, std::size_t length) {
    if (length == 0 || loads_in_vain_ >= most_loads_in_vain || has_own_read_ahead(file)) return;
    const auto end = static_cast<off_t>(offset + length);
    // The kernel may have read ahead into the start of the range, so its end tells more.
    if (!was_cold_ && is_cached(file, end - 1)) return;
    const long waits_before = waits();
    // POSIX_FADV_WILLNEED would use single pages, which cost several times the CPU time of a read's large folios.
    for (auto at = static_cast<off_t>(offset); at != end;) {
      if (::sendfile(discard_, file, &at, end - at) <= 0) break;
    }
    was_cold_ = waits() != waits_before;
    if (is_cached(file, end - 1)) {
      loads_in_vain_ = 0;
    } else {
      ++loads_in_vain_;
    }
  }

 private:
  // A mount that caches nothing would be read twice.
  static constexpr unsigned most_loads_in_vain = 4;

  // Mounts of object stores do, and take reads that are out of order for random access.
  static bool has_own_read_ahead(int file) {
    constexpr long fuse_magic = 0x65735546;  // Kernel headers before 5.17 lack it.
    struct statfs mount {};
    return ::fstatfs(file, &mount) != 0 || mount.f_type == fuse_magic;
  }

  // How often this thread has slept.
  static long waits() {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  }

  // mincore answers only a file's owner, and network file systems have no RWF_NOWAIT.
  static bool is_cached(int file, off_t offset) {
    const long waits_before = waits();
    char byte = 0;
    return ::pread(file, &byte, 1, offset) == 1 && waits() == waits_before;
  }

  int discard_ = ::open("/dev/null", O_WRONLY | O_CLOEXEC);
  std::atomic<bool> was_cold_ = false;
  std::atomic<unsigned> loads_in_vain_ = 0;
};
