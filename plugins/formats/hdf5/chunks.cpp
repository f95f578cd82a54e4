#include "formats/hdf5/chunks.hpp"

#include <fmt/core.h>

#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <span>

#include <lens/sdk/export.hpp>
#include <lens/text.hpp>

#include "formats/hdf5/filters.hpp"

namespace hdf5 {

constexpr std::uint64_t spare_cache_bytes = 32 << 20;
constexpr std::uint64_t slot_overhead_bytes = 256;

// What a pass leaves half used goes when room is needed.
class ChunkCache {
 public:
  struct Slot {
    std::mutex mutex;  // held while it is filled
    std::string bytes;
  };
  using Key = const void*;

  // Makes room for one more reader of such a band while it lives.
  class Reader {
   public:
    Reader(ChunkCache& cache, std::uint64_t band_bytes) : cache_(cache), band_bytes_(band_bytes) {
      const std::lock_guard lock(cache_.mutex_);
      cache_.active_band_bytes_ += band_bytes_;
      cache_.peak_band_bytes_ = std::max(cache_.peak_band_bytes_, cache_.active_band_bytes_);
    }
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader() {
      const std::lock_guard lock(cache_.mutex_);
      cache_.active_band_bytes_ -= band_bytes_;
    }

   private:
    ChunkCache& cache_;
    std::uint64_t band_bytes_;
  };

  // The slot may be empty. It is kept until `uses` have been counted.
  std::shared_ptr<Slot> find(Key key, std::uint64_t bytes, std::uint64_t uses) {
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      held_.splice(held_.begin(), held_, found->second);
      return held_.front().slot;
    }
    held_.push_front({key, std::make_shared<Slot>(), bytes + slot_overhead_bytes, uses});
    by_key_[key] = held_.begin();
    held_bytes_ += held_.front().bytes;
    // A slab of rows can begin in one band and end in the next.
    while (held_.size() > 1 && held_bytes_ > spare_cache_bytes + 2 * peak_band_bytes_) drop(std::prev(held_.end()));
    return held_.front().slot;
  }

  void count_uses(Key key, std::uint64_t uses) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return;
    found->second->uses_left -= std::min(uses, found->second->uses_left);
    if (found->second->uses_left == 0) drop(found->second);
  }

 private:
  struct Held {
    Key key;
    std::shared_ptr<Slot> slot;
    std::uint64_t bytes;
    std::uint64_t uses_left;
  };

  void drop(std::list<Held>::iterator held) {
    held_bytes_ -= held->bytes;
    by_key_.erase(held->key);
    held_.erase(held);
  }

  std::mutex mutex_;
  std::list<Held> held_;  // the most recently used first
  std::map<Key, std::list<Held>::iterator> by_key_;
  std::uint64_t held_bytes_ = 0;
  std::uint64_t active_band_bytes_ = 0;
  std::uint64_t peak_band_bytes_ = 0;
};

namespace {

constexpr std::uint64_t max_request_bytes = 4 << 20;
constexpr std::uint64_t max_gap_bytes = 64 << 10;

// Consecutive elements of one chunk.
struct Run {
  std::uint64_t cell;
  std::uint64_t in_chunk;
  std::uint64_t in_output;
  std::uint64_t count;
};

// Neighbouring chunks of a remote file, which one request fetches.
struct Request {
  std::size_t first_chunk;
  std::uint64_t chunk_count;
  std::uint64_t offset_bytes;
  std::uint64_t end_bytes;
};

std::vector<Request> requests_for(const std::vector<Chunk>& chunks) {
  std::vector<Request> requests;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    const std::uint64_t offset = chunks[i].offset_bytes;
    const std::uint64_t end = offset + chunks[i].length_bytes;
    if (requests.empty() || offset < requests.back().end_bytes || offset - requests.back().end_bytes > max_gap_bytes ||
        end - requests.back().offset_bytes > max_request_bytes) {
      requests.push_back({i, 0, offset, end});
    }
    ++requests.back().chunk_count;
    requests.back().end_bytes = end;
  }
  return requests;
}

class ChunkReader {
 public:
  ChunkReader(const lens::Source& source, std::uint64_t file_offset, std::shared_ptr<const Dataset> dataset,
              std::shared_ptr<ChunkCache> cache)
      : source_(source),
        file_offset_(file_offset),
        dataset_(std::move(dataset)),
        cache_(std::move(cache)),
        grid_(grid_of(*dataset_)),
        width_(dataset_->type.bytes),
        chunk_bytes_(product(dataset_->chunk_shape, width_)),
        room_bytes_(band_bytes(*dataset_) / chunk_bytes_ * (chunk_bytes_ + slot_overhead_bytes)) {
    if (source.is_remote()) requests_ = requests_for(dataset_->chunks);
    if (source.is_remote()) room_bytes_ += max_request_bytes;
  }

  void read(std::uint64_t first, std::size_t count, char* out) const {
    const ChunkCache::Reader reader(*cache_, room_bytes_);
    const std::vector<Run> runs = runs_of(first, count);
    // Workers on neighbouring rows need the same chunks. Each passes over those that another is decoding.
    std::vector<std::span<const Run>> deferred;
    try {
      for (auto begin = runs.begin(), end = begin; begin != runs.end(); begin = end) {
        end = std::find_if(begin, runs.end(), [&](const Run& next) { return next.cell != begin->cell; });
        if (!copy({begin, end}, out, false)) deferred.emplace_back(begin, end);
      }
    } catch (const lens::Error&) {
      // The first damaged chunk is the one to report, for any number of workers.
      for (const auto of_chunk : deferred) copy(of_chunk, out, true);
      throw;
    }
    for (const auto of_chunk : deferred) copy(of_chunk, out, true);
    if (dataset_->type.is_big_endian) swap_bytes(out, count);
  }

 private:
  // Sorted by cell.
  [[nodiscard]] std::vector<Run> runs_of(std::uint64_t first, std::uint64_t count) const {
    const lens::Shape& shape = dataset_->shape;
    const lens::Shape& chunk = dataset_->chunk_shape;
    std::vector<Run> runs;
    for (std::uint64_t done = 0; done < count;) {
      const std::uint64_t column = (first + done) % shape.back();
      Run next{0, 0, done, std::min({count - done, shape.back() - column, chunk.back() - column % chunk.back()})};
      std::uint64_t rest = first + done;
      std::uint64_t cell_stride = 1;
      std::uint64_t chunk_stride = 1;
      for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
        next.cell += rest % shape[axis] / chunk[axis] * cell_stride;
        next.in_chunk += rest % shape[axis] % chunk[axis] * chunk_stride;
        cell_stride *= grid_[axis];
        chunk_stride *= chunk[axis];
      }
      done += next.count;
      Run* last = runs.empty() ? nullptr : &runs.back();
      if (last != nullptr && last->cell == next.cell && last->in_chunk + last->count == next.in_chunk) {
        last->count += next.count;
      } else {
        runs.push_back(next);
      }
    }
    std::ranges::sort(runs, {}, &Run::cell);
    return runs;
  }

  bool copy(std::span<const Run> runs, char* out, bool waits) const {
    const std::uint64_t cell = runs.front().cell;
    const auto chunk = std::ranges::lower_bound(dataset_->chunks, cell, {}, &Chunk::cell);
    if (chunk == dataset_->chunks.end() || chunk->cell != cell) {
      for (const Run& run : runs) {
        for (std::uint64_t i = 0; i < run.count; ++i) dataset_->fill.copy(out + (run.in_output + i) * width_, width_);
      }
      return true;
    }
    const auto slot = cache_->find(&*chunk, chunk_bytes_, product(box_of(*dataset_, grid_, cell).extent));
    std::unique_lock lock(slot->mutex, std::try_to_lock);
    if (!lock && !waits) return false;
    if (!lock) lock.lock();
    if (slot->bytes.empty()) slot->bytes = decode(*chunk);
    lock.unlock();

    std::uint64_t used = 0;
    for (const Run& run : runs) {
      std::memcpy(out + run.in_output * width_, slot->bytes.data() + run.in_chunk * width_, run.count * width_);
      used += run.count;
    }
    cache_->count_uses(&*chunk, used);
    return true;
  }

  [[nodiscard]] std::string decode(const Chunk& chunk) const {
    lens::throw_if_cancelled();
    try {
      return decode_chunk(stored_bytes(chunk), dataset_->filters, chunk.skipped_filters, chunk_bytes_);
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DAMAGED) throw;
      const std::uint64_t offset = file_offset_ + chunk.offset_bytes;
      throw lens::damaged(fmt::format("the chunk at {}, in bytes {} to {} of {}, is damaged: {}",
                                      lens::bracketed(box_of(*dataset_, grid_, chunk.cell).origin), offset,
                                      offset + chunk.length_bytes, source_.name(), error.what()));
    }
  }

  [[nodiscard]] std::string stored_bytes(const Chunk& chunk) const {
    if (requests_.empty()) return source_.read(chunk.offset_bytes, chunk.length_bytes);
    const std::size_t index = &chunk - dataset_->chunks.data();
    const Request& request = *std::prev(std::ranges::upper_bound(requests_, index, {}, &Request::first_chunk));
    const std::uint64_t length = request.end_bytes - request.offset_bytes;
    const auto slot = cache_->find(&request, length, request.chunk_count);
    const std::lock_guard lock(slot->mutex);
    if (slot->bytes.empty()) slot->bytes = source_.read(request.offset_bytes, length);
    cache_->count_uses(&request, 1);
    return slot->bytes.substr(chunk.offset_bytes - request.offset_bytes, chunk.length_bytes);
  }

  void swap_bytes(char* data, std::size_t count) const {
    const std::size_t word = lens::traits(dataset_->type.dtype).kind == lens::Kind::complex ? width_ / 2 : width_;
    for (std::size_t at = 0; at < count * width_; at += word) std::reverse(data + at, data + at + word);
  }

  lens::Source source_;
  std::uint64_t file_offset_;
  std::shared_ptr<const Dataset> dataset_;
  std::shared_ptr<ChunkCache> cache_;
  lens::Shape grid_;
  std::uint64_t width_;
  std::uint64_t chunk_bytes_;
  std::uint64_t room_bytes_;
  std::vector<Request> requests_;
};

}  // namespace

std::uint64_t band_bytes(const Dataset& dataset) {
  const lens::Shape grid = grid_of(dataset);
  std::size_t axis = 0;
  while (axis + 1 < grid.size() && std::min(dataset.chunk_shape[axis], dataset.shape[axis]) == 1) ++axis;
  const lens::Shape across(grid.begin() + static_cast<std::ptrdiff_t>(axis) + 1, grid.end());
  return product(across, product(dataset.chunk_shape, dataset.type.bytes));
}

std::shared_ptr<ChunkCache> make_chunk_cache() { return std::make_shared<ChunkCache>(); }

lens::TensorSpec::Read chunk_reader(const lens::Source& source, std::uint64_t file_offset,
                                    std::shared_ptr<const Dataset> dataset, std::shared_ptr<ChunkCache> cache) {
  const auto reader = std::make_shared<const ChunkReader>(source, file_offset, std::move(dataset), std::move(cache));
  return [reader](std::uint64_t first, std::size_t count, void* out) {
    reader->read(first, count, static_cast<char*>(out));
  };
}

}  // namespace hdf5
