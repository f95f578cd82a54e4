#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "support/basics.hpp"

namespace lens::core {

using Fetch = std::function<void(std::uint64_t offset, std::byte* out, std::size_t length)>;

// Parsers make many small reads, and on a remote file each would be a round trip. This fetches more than is asked for,
// and ever more while the reads follow each other. Safe on any thread.
class HeaderCache {
 public:
  HeaderCache(std::uint64_t file_size, Fetch fetch) : file_size_(file_size), fetch_(std::move(fetch)) {}
  HeaderCache(const HeaderCache&) = delete;
  HeaderCache& operator=(const HeaderCache&) = delete;
  ~HeaderCache();

  void read(std::uint64_t offset, std::byte* out, std::size_t length);
  // For a large read: takes what is cached, and fetches exactly the rest.
  void read_through(std::uint64_t offset, std::byte* out, std::size_t length);

 private:
  using Bytes = std::vector<std::byte>;

  std::size_t copy_cached(std::uint64_t offset, std::byte* out, std::size_t length);
  std::size_t copy_cached_end(std::uint64_t offset, std::byte* out, std::size_t length);
  std::size_t fetch_around(std::uint64_t offset, std::byte* out, std::size_t length);
  void keep(std::uint64_t offset, Bytes bytes);
  void clear();

  std::uint64_t file_size_;
  Fetch fetch_;
  std::mutex mutex_;
  std::map<std::uint64_t, Bytes> segments_;  // by offset
  std::size_t held_bytes_ = 0;
  std::uint64_t run_end_ = unknown;
  std::uint64_t run_bytes_ = 0;
};

}  // namespace lens::core
