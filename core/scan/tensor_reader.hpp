// Any run of a tensor's elements in row-major order, however they are sharded, strided, compressed or encoded.
#pragma once

#include <unordered_map>

#include "catalog/geometry.hpp"
#include "catalog/tensor.hpp"
#include "io/spool.hpp"
#include "scan/slabs.hpp"
#include "scan/storage_scan.hpp"

namespace lens::core {

using StorageScans = std::unordered_map<const Storage*, StorageScan>;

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
  CrcFollower crc;
};

// Workers share one reader per tensor. Errors of a storage are thrown as StorageError.
class TensorReader {
 public:
  TensorReader(const Tensor& tensor, StorageScans& storages);

  // Its slabs must be read in order, by one worker.
  [[nodiscard]] bool is_sequential() const { return is_sequential_; }
  // Reading a block at a time, which keeps it in the cache, is no dearer than reading a slab.
  [[nodiscard]] bool is_linear() const { return is_linear_; }

  // The result lives in `space` until its next use.
  const std::byte* read(Range elements, ReadSpace& space) const;

 private:
  struct View {
    StorageScan* storage;
    const Extent* extent;
    const Layout* layout;
    Box box;
    Range run;  // meaningful if the reader is linear
    std::unique_ptr<Spool> staged = {};
  };

  void add_view(const Piece& piece, StorageScan& storage);
  void stage(View& view) const;
  void read_runs(Range units, std::byte* out, ReadSpace& space) const;
  void read_boxes(Range units, std::byte* out, ReadSpace& space) const;
  void read_bytes(const View& view, std::uint64_t offset, std::byte* out, std::size_t length, ReadSpace& space) const;

  const Tensor& tensor_;
  Shape shape_;  // in units
  std::size_t unit_bytes_;
  std::vector<View> views_;  // in the order of their first elements
  bool is_sequential_ = false;
  bool is_linear_ = true;
};

}  // namespace lens::core
