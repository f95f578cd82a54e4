#include "scan/storage_scan.hpp"

#include "scan/crc.hpp"

namespace lens::core {
namespace {

constexpr std::size_t read_bytes = 256 << 10;
// Many small, scattered segments cost more to keep than to read again in one sweep.
constexpr std::size_t smallest_segment_bytes = 16 << 10;

// Nothing if none was recorded.
std::optional<std::uint32_t> stored_checksum(const Extent& extent) {
  if ((extent.flags & LENS_STORAGE_CHECKSUM_IN_SOURCE) == 0) return static_cast<std::uint32_t>(extent.checksum);
  std::uint32_t stored = 0;
  extent.source->read(extent.checksum, reinterpret_cast<std::byte*>(&stored), sizeof stored);
  return stored != 0 ? std::optional(stored) : std::nullopt;
}

// Reads the storage from where the segment ends up to `end`.
void extend(CrcSegment& segment, std::uint64_t end, const Extent& extent, Buffer& buffer) {
  while (segment.end < end) {
    const std::size_t count = std::min<std::uint64_t>(read_bytes, end - segment.end);
    extent.source->read(extent.offset + segment.end, buffer.reserve(count), count);
    segment.crc = crc_extend(extent.checksum_kind, segment.crc, buffer.data(), count);
    segment.end += count;
  }
}

}  // namespace

bool needs_scan(const Storage& storage) {
  Source& source = *storage.declared().source;
  return storage.is_deferred() || storage.declared().checksum_kind != LENS_CHECKSUM_NONE ||
         source.stream() != nullptr || source.is_sequential() || source.is_remote();
}

void StorageScan::add_view(bool will_be_read) {
  if (will_be_read) {
    ++pending_views_;
  } else {
    has_unread_view_ = true;
  }
}

const Extent& StorageScan::open() {
  const std::lock_guard lock(mutex_);
  if (extent_ == nullptr) {
    extent_ = &storage_.exact();
    extent_->source->rest();  // Hundreds of shards are located at once, and then read one by one.
    extent_->source->hold();
  }
  return *extent_;
}

void StorageScan::add(const CrcSegment& segment) {
  const std::lock_guard lock(mutex_);
  auto& segments = segments_.edit();
  auto next = segments.lower_bound(segment.begin);
  CrcSegment* previous = next != segments.begin() ? &std::prev(next)->second : nullptr;
  // Overlapping views read some bytes twice. Whatever this leaves out is read at the end.
  if ((previous != nullptr && previous->end > segment.begin) || (next != segments.end() && next->first < segment.end))
    return;
  const auto append = [&](CrcSegment& to, const CrcSegment& more) {
    to = {to.begin, more.end, crc_join(extent_->checksum_kind, to.crc, more.crc, more.end - more.begin)};
  };
  if (previous != nullptr && previous->end == segment.begin) {
    append(*previous, segment);
  } else {
    previous = &segments.emplace(segment.begin, segment).first->second;
  }
  if (next != segments.end() && next->first == segment.end) {
    append(*previous, next->second);
    segments.erase(next);
  }
}

void StorageScan::catch_up(std::uint64_t offset, std::size_t length) {
  if (extent_->checksum_kind == LENS_CHECKSUM_NONE || !extent_->source->is_sequential() || has_unread_view_) return;
  std::unique_lock lock(mutex_);
  const std::uint64_t begin = std::exchange(reached_, std::max(reached_, offset + length));
  lock.unlock();
  if (begin >= offset) return;
  CrcSegment gap{begin, begin, 0};
  Buffer buffer;
  extend(gap, offset, *extent_, buffer);
  add(gap);
}

bool StorageScan::finish_view(Buffer& scratch) {
  const std::lock_guard lock(mutex_);
  if (--pending_views_ > 0) return false;
  settle(scratch);
  return true;
}

void StorageScan::settle_sole_view(Buffer& scratch) {
  const std::lock_guard lock(mutex_);
  if (pending_views_ == 1) settle(scratch);
}

void StorageScan::settle(Buffer& scratch) {
  if (extent_ == nullptr || std::exchange(is_settled_, true)) return;
  try {
    // The checksum also covers tensors that are not to be fetched.
    if (extent_->checksum_kind != LENS_CHECKSUM_NONE && !has_unread_view_) verify(scratch);
  } catch (const Error& error) {
    result_.failure = std::make_unique<Error>(error);
  }
  segments_ = {};
  extent_->source->release();
}

void StorageScan::verify(Buffer& scratch) {
  CrcSegment whole;
  for (const auto& [begin, segment] : *segments_) {
    extend(whole, begin, *extent_, scratch);
    whole.crc =
        whole.end == 0 ? segment.crc : crc_join(extent_->checksum_kind, whole.crc, segment.crc, segment.end - begin);
    whole.end = segment.end;
  }
  extend(whole, extent_->length, *extent_, scratch);
  const std::uint32_t crc = whole.crc;
  if (const std::optional<std::uint32_t> stored = stored_checksum(*extent_)) {
    result_ = {*stored == crc ? ChecksumResult::Verdict::proven : ChecksumResult::Verdict::mismatch, *stored, crc};
  }
}

void StorageScans::add_view(Storage& storage, bool will_be_read) {
  if (!needs_scan(storage)) return;
  StorageScan* scan = find(&storage);
  if (scan == nullptr) {
    scan = &scans_.emplace_back(storage);
    positions_.add(storage.position(), scans_.size() - 1, [](std::size_t /*other*/) { return false; });
  }
  scan->add_view(will_be_read);
}

StorageScan* StorageScans::find(const Storage* storage) const {
  const auto found =
      positions_.find(storage->position(), [&](std::size_t i) { return &scans_[i].storage() == storage; });
  return found ? &scans_[*found] : nullptr;
}

StorageScan* StorageScans::at(const Storage* storage) const {
  if (StorageScan* scan = find(storage); scan != nullptr || !needs_scan(*storage)) return scan;
  throw std::logic_error("a storage is read that was not planned");
}

void CrcFollower::observe(StorageScan* storage, const Extent& extent, std::uint64_t offset, const std::byte* data,
                          std::size_t length) {
  if (extent.checksum_kind == LENS_CHECKSUM_NONE) return;
  if (storage_ != storage || segment_.end != offset) {
    flush();
    const bool is_at_an_end = offset == 0 || offset + length == extent.length;
    if (length < smallest_segment_bytes && !is_at_an_end && !extent.source->is_sequential()) return;
    storage_ = storage;
    segment_ = {offset, offset, 0};
  }
  segment_.crc = crc_extend(extent.checksum_kind, segment_.crc, data, length);
  segment_.end += length;
}

void CrcFollower::flush() {
  if (storage_ != nullptr) storage_->add(segment_);
  storage_ = nullptr;
}

}  // namespace lens::core
