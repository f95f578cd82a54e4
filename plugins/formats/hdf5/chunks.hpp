// Reads a chunked dataset in row-major order, decoding each chunk once.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "formats/hdf5/object.hpp"

namespace hdf5 {

// The decoded size of the chunks that a pass in row-major order is in the middle of at one time.
std::uint64_t band_bytes(const Dataset& dataset);

// Holds bytes until all of them have been used. What a pass leaves half used goes when room is needed.
// One serves a whole file, on any thread.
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
    Reader(ChunkCache& cache, std::uint64_t band_bytes);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();

   private:
    ChunkCache& cache_;
    std::uint64_t band_bytes_;
  };

  // The slot may be empty. It is kept until `uses` have been counted.
  std::shared_ptr<Slot> find(Key key, std::uint64_t bytes, std::uint64_t uses);
  void count_uses(Key key, std::uint64_t uses);

 private:
  struct Held {
    Key key;
    std::shared_ptr<Slot> slot;
    std::uint64_t bytes;
    std::uint64_t uses_left;
  };

  void drop(std::list<Held>::iterator held);

  std::mutex mutex_;
  std::list<Held> held_;  // the most recently used first
  std::map<Key, std::list<Held>::iterator> by_key_;
  std::uint64_t held_bytes_ = 0;
  std::uint64_t active_band_bytes_ = 0;
  std::uint64_t peak_band_bytes_ = 0;
};

// `file_offset` is where `source` begins in its file, for messages.
lens::TensorSpec::Read chunk_reader(const lens::Source& source, std::uint64_t file_offset,
                                    std::shared_ptr<const Dataset> dataset, std::shared_ptr<ChunkCache> cache);

}  // namespace hdf5
