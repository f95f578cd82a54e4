#include "io/read_ahead.hpp"

#include <sys/mman.h>

#include "io/file_source.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

// Straight from the kernel: malloc would keep freed chunks in the arena of each of the many threads.
std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages), [bytes](std::byte* data) { ::munmap(data, bytes); }};
}

}  // namespace

ReadAhead::ReadAhead(std::vector<Need> needs, std::uint64_t budget_bytes, unsigned readers)
    : budget_bytes_(std::max(budget_bytes, largest_chunk_bytes)),
      ceiling_bytes_(budget_bytes_ + 2 * largest_chunk_bytes * readers) {
  std::size_t thread_count = 0;
  for (Chunk& chunk : plan_chunks(std::move(needs), static_cast<double>(budget_bytes_) / 3)) {
    slot_by_end_[chunk.file][chunk.end] = slots_.size();
    for (const Share& share : chunk.shares) slots_by_owner_[share.owner].push_back(slots_.size());
    thread_count = std::max<std::size_t>(thread_count, chunk.file->parallel_reads());
    const std::size_t shares = chunk.shares.size();
    slots_.push_back({std::move(chunk), shares});
  }
  for (const auto& [file, slots] : slot_by_end_) outer_.emplace_back(file, nullptr);
  for (auto& [file, outer] : outer_) outer = file->read_through(this);
  // Readers fetch what these do not get to.
  threads_ = start_threads(std::min(thread_count, slots_.size()), [this] { fetch_in_order(); });
}

ReadAhead::~ReadAhead() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  room_.notify_all();
  threads_.clear();
  for (const auto& [file, outer] : outer_) file->read_through(outer);
}

void ReadAhead::fetch_in_order() {
  std::unique_lock lock(mutex_);
  while (true) {
    while (next_ < slots_.size() && slots_[next_].state != State::planned) ++next_;
    if (stopping_ || next_ == slots_.size()) return;
    if (held_bytes_ + slots_[next_].chunk.size() > budget_bytes_) {
      room_.wait(lock);
    } else {
      room_.notify_one();  // There may be room for the chunk after this one too.
      fetch(next_, lock);
    }
  }
}

// A failure leaves the chunk gone. Its reader then asks the file itself, which remembers the error.
void ReadAhead::fetch(std::size_t index, std::unique_lock<std::mutex>& lock) {
  Slot& slot = slots_[index];
  slot.state = State::fetching;
  held_bytes_ += slot.chunk.size();
  lock.unlock();
  std::shared_ptr<std::byte> data;
  try {
    data = allocate(slot.chunk.size());
    slot.chunk.file->read_once(slot.chunk.offset, data.get(), slot.chunk.size());
  } catch (const std::exception&) {
    data.reset();
  }
  lock.lock();
  slot.state = State::ready;
  slot.data = std::move(data);
  ready_.insert(index);
  slot.data ? drop_if_unneeded(index) : drop(index);
  arrived_.notify_all();
}

std::size_t ReadAhead::read(FileSource& file, std::uint64_t offset, std::byte* out, std::size_t length) {
  const auto& by_end = slot_by_end_.at(&file);
  const auto found = by_end.upper_bound(offset);
  std::shared_ptr<std::byte> data;
  if (found != by_end.end()) {
    const std::size_t index = found->second;
    Slot& slot = slots_[index];
    const bool is_inside = slot.chunk.offset <= offset;
    length = std::min<std::uint64_t>(length, (is_inside ? slot.chunk.end : slot.chunk.offset) - offset);
    if (is_inside) {
      std::unique_lock lock(mutex_);
      if (slot.state == State::planned) {
        make_room(slot.chunk.size());
        fetch(index, lock);
      }
      arrived_.wait(lock, [&] { return slot.state != State::fetching; });
      if (slot.data) data = {slot.data, slot.data.get() + (offset - slot.chunk.offset)};
      count_read(index, offset, offset + length);
    }
  }
  if (data) {
    std::memcpy(out, data.get(), length);
  } else {
    file.read_unplanned(offset, out, length);
  }
  return length;
}

void ReadAhead::count_read(std::size_t index, std::uint64_t offset, std::uint64_t end) {
  Slot& slot = slots_[index];
  slot.last_read = ++reads_;
  std::vector<Share>& shares = slot.chunk.shares;
  auto share = std::ranges::partition_point(shares, [&](const Share& s) { return s.end <= offset; });
  for (; share != shares.end() && share->offset < end; ++share) {
    if (share->unread_bytes == 0 || share->unread_bytes == unknown) continue;
    share->unread_bytes -= std::min(share->unread_bytes, std::min(end, share->end) - std::max(offset, share->offset));
    if (share->unread_bytes == 0) --slot.live_shares;
  }
  drop_if_unneeded(index);
}

void ReadAhead::finish(const void* owner) {
  const auto owned = slots_by_owner_.find(owner);
  if (owned == slots_by_owner_.end()) return;
  const std::lock_guard lock(mutex_);
  for (const std::size_t index : owned->second) {
    for (Share& share : slots_[index].chunk.shares) {
      if (share.owner == owner && std::exchange(share.unread_bytes, 0) > 0) --slots_[index].live_shares;
    }
    drop_if_unneeded(index);
  }
}

void ReadAhead::drop_if_unneeded(std::size_t index) {
  if (slots_[index].live_shares == 0 && slots_[index].state != State::fetching) drop(index);
}

void ReadAhead::drop(std::size_t index) {
  Slot& slot = slots_[index];
  if (ready_.erase(index) > 0) held_bytes_ -= slot.chunk.size();
  slot.state = State::gone;
  slot.data.reset();
  room_.notify_one();
}

// Gives up the chunk that was read longest ago, or else the unread one that is needed last.
void ReadAhead::make_room(std::uint64_t bytes) {
  while (held_bytes_ + bytes > ceiling_bytes_ && !ready_.empty()) {
    const auto age = [&](std::size_t index) { return slots_[index].last_read - 1; };
    drop(*std::min_element(ready_.rbegin(), ready_.rend(),
                           [&](std::size_t a, std::size_t b) { return age(a) < age(b); }));
  }
}

}  // namespace lens::core
