#include "io/header_cache.hpp"

#include <atomic>

namespace lens::core {
namespace {

constexpr std::uint64_t smallest_fetch = 64 << 10;
constexpr std::uint64_t largest_fetch = 4 << 20;
// Over all files. Past it, a file keeps only its latest segment.
constexpr std::size_t cache_bytes = 16 << 20;

std::atomic<std::size_t> total_held_bytes = 0;

}  // namespace

HeaderCache::~HeaderCache() { clear(); }

void HeaderCache::read(std::uint64_t offset, std::byte* out, std::size_t length) {
  while (length > 0) {
    std::size_t count = copy_cached(offset, out, length);
    if (count == 0 && length >= largest_fetch) return read_through(offset, out, length);
    if (count == 0) count = fetch_around(offset, out, length);
    offset += count;
    out += count;
    length -= count;
  }
}

void HeaderCache::read_through(std::uint64_t offset, std::byte* out, std::size_t length) {
  while (const std::size_t count = copy_cached(offset, out, length)) {
    offset += count;
    out += count;
    length -= count;
  }
  while (const std::size_t count = copy_cached_end(offset, out, length)) length -= count;
  if (length > 0) fetch_(offset, out, length);
}

std::size_t HeaderCache::copy_cached(std::uint64_t offset, std::byte* out, std::size_t length) {
  const std::lock_guard lock(mutex_);
  const auto after = segments_.upper_bound(offset);
  if (after == segments_.begin()) return 0;
  const auto& [start, bytes] = *std::prev(after);
  if (offset >= start + bytes.size()) return 0;
  const std::size_t count = std::min<std::uint64_t>(length, start + bytes.size() - offset);
  std::memcpy(out, bytes.data() + (offset - start), count);
  return count;
}

std::size_t HeaderCache::copy_cached_end(std::uint64_t offset, std::byte* out, std::size_t length) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t end = offset + length;
  const auto after = segments_.lower_bound(end);
  if (after == segments_.begin()) return 0;
  const auto& [start, bytes] = *std::prev(after);
  if (end > start + bytes.size()) return 0;
  const std::uint64_t first = std::max(start, offset);
  std::memcpy(out + (first - offset), bytes.data() + (first - start), end - first);
  return end - first;
}

std::size_t HeaderCache::fetch_around(std::uint64_t offset, std::byte* out, std::size_t length) {
  std::unique_lock lock(mutex_);
  if (offset != run_end_) run_bytes_ = 0;
  const auto next = segments_.upper_bound(offset);
  const std::uint64_t limit = next == segments_.end() ? file_size_ : next->first;
  const std::uint64_t wanted = std::max<std::uint64_t>(length, std::clamp(run_bytes_, smallest_fetch, largest_fetch));
  const std::uint64_t end = std::min(limit, offset + wanted);
  // Archives are read from their end backwards.
  std::uint64_t first = offset;
  if (end == limit && run_bytes_ == 0) {
    const std::uint64_t floor = next == segments_.begin() ? 0 : std::prev(next)->first + std::prev(next)->second.size();
    first = std::min(offset, std::max(floor, end - std::min(end, smallest_fetch)));
  }
  run_end_ = end;
  run_bytes_ += end - first;
  lock.unlock();

  Bytes bytes(end - first);
  fetch_(first, bytes.data(), bytes.size());
  const std::size_t count = std::min<std::uint64_t>(length, end - offset);
  std::memcpy(out, bytes.data() + (offset - first), count);
  keep(first, std::move(bytes));
  return count;
}

void HeaderCache::keep(std::uint64_t offset, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  const std::size_t size = bytes.size();
  if (total_held_bytes + size > cache_bytes) clear();
  if (total_held_bytes + size > 2 * cache_bytes || !segments_.emplace(offset, std::move(bytes)).second) return;
  held_bytes_ += size;
  total_held_bytes += size;
}

void HeaderCache::clear() {
  segments_.clear();
  total_held_bytes -= std::exchange(held_bytes_, 0);
}

}  // namespace lens::core
