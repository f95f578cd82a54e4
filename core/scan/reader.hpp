#pragma once

#include "io/preloaded.hpp"
#include "scan/slabs.hpp"
#include "scan/storage_scan.hpp"

namespace lens::core {

// An error in reading, with the storage that it came from.
class StorageError : public Error {
 public:
  StorageError(const Error& cause, const Storage* storage) : Error(cause), storage_(storage) {}
  [[nodiscard]] const Storage* storage() const { return storage_; }

 private:
  const Storage* storage_;
};

// One worker's memory for reading one tensor at a time.
struct ReadSpace {
  Buffer stored;
  Buffer decoded;
  Buffer scratch;
  Preloaded preloaded;
  CrcFollower crc;
  std::vector<std::unique_ptr<ReadSpace>> inputs;

  // For reading what a derived tensor is made of.
  ReadSpace& input(std::size_t index) {
    while (inputs.size() <= index) inputs.push_back(std::make_unique<ReadSpace>());
    return *inputs[index];
  }

  void flush() {
    crc.flush();
    for (const auto& input : inputs) input->flush();
  }
};

// Any run of a tensor's elements in row-major order. Workers share one reader per tensor.
class Reader {
 public:
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  virtual ~Reader() = default;

  // Its slabs must be read in order, by one worker.
  [[nodiscard]] bool is_sequential() const { return is_sequential_; }
  // Reading a block at a time, which keeps it in the cache, is no dearer than reading a slab.
  [[nodiscard]] bool is_linear() const { return is_linear_; }
  [[nodiscard]] bool is_remote() const { return is_remote_; }

  // At most a slab. The result lives in `space` until its next use.
  virtual const std::byte* read(Range elements, ReadSpace& space) const = 0;
  // Says that this block is read next, and then the rest of its slab.
  virtual void expect(Range /*block*/, Range /*slab*/, ReadSpace& /*space*/) const {}

 protected:
  bool is_sequential_ = false;
  bool is_linear_ = true;
  bool is_remote_ = false;
};

// What a reader may keep in memory of data that it needs out of order. The rest goes to a temporary file.
inline constexpr std::size_t staged_memory_bytes = 32 << 20;

}  // namespace lens::core
