// A storage during a scan. Its checksum is put together from the reads that the analyzers needed anyway, in whatever
// order the workers made them; only what no tensor viewed is read for the checksum alone.
#pragma once

#include <deque>
#include <lens/positions.hpp>
#include <map>

#include "catalog/storage.hpp"
#include "support/buffer.hpp"

namespace lens::core {

// Offsets count from the start of the storage.
struct CrcSegment {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint32_t crc = 0;
};

struct ChecksumResult {
  enum class Verdict { none, proven, mismatch };

  Verdict verdict = Verdict::none;
  std::uint32_t stored = 0;
  std::uint32_t computed = 0;
  std::unique_ptr<Error> failure = {};  // the rest of the storage could not be read
};

// Plain local bytes have no checksum to follow, no decoder to keep and nothing to fetch.
bool needs_scan(const Storage& storage);

// Safe on any thread.
class StorageScan {
 public:
  explicit StorageScan(Storage& storage) : storage_(storage) {}

  [[nodiscard]] Storage& storage() const { return storage_; }

  // Before the scan, once for each piece that views this storage.
  void add_view(bool will_be_read);
  // Locates the storage, and keeps its decoder alive until the last view is finished.
  const Extent& open();
  void add(const CrcSegment& segment);
  // Before a read: checksums what a stream would skip on its way there, since going back would decode it again.
  void catch_up(std::uint64_t offset, std::size_t length);
  // Settles the checksum and frees the decoder ahead of `finish_view`, if the one view has been read to its end.
  void settle_sole_view(Buffer& scratch);
  // Once for each view that was to be read. The last one settles the checksum, and returns true.
  bool finish_view(Buffer& scratch);

  [[nodiscard]] bool has_unread_view() const { return has_unread_view_; }
  [[nodiscard]] const ChecksumResult& result() const { return result_; }

 private:
  void settle(Buffer& scratch);
  void verify(Buffer& scratch);

  Storage& storage_;
  std::mutex mutex_;
  const Extent* extent_ = nullptr;
  std::uint32_t pending_views_ = 0;
  bool has_unread_view_ = false;
  bool is_settled_ = false;
  Rare<std::map<std::uint64_t, CrcSegment>> segments_;  // by `begin`; they neither overlap nor touch
  std::uint64_t reached_ = 0;                           // the end of the furthest read of a stream
  ChecksumResult result_;
};

// The storages of one pass. Once all are added, it is safe on any thread.
class StorageScans {
 public:
  void add_view(Storage& storage, bool will_be_read);
  // Null if it is not there.
  [[nodiscard]] StorageScan* find(const Storage* storage) const;
  // Null only if it needs none.
  [[nodiscard]] StorageScan* at(const Storage* storage) const;
  [[nodiscard]] const std::deque<StorageScan>& all() const { return scans_; }

 private:
  mutable std::deque<StorageScan> scans_;
  Positions positions_;  // A storage's position is its hash, so neighbours share cache lines.
};

// Follows one worker's reads, so that a run of them costs the storage one lock.
class CrcFollower {
 public:
  void observe(StorageScan* storage, const Extent& extent, std::uint64_t offset, const std::byte* data,
               std::size_t length);
  void flush();

 private:
  StorageScan* storage_ = nullptr;
  CrcSegment segment_;
};

}  // namespace lens::core
