// Reads a stored tensor, however it is sharded, strided, compressed or encoded.
#pragma once

#include <unordered_map>

#include "catalog/geometry.hpp"
#include "catalog/tensor.hpp"
#include "io/spool.hpp"
#include "scan/reader.hpp"

namespace lens::core {

using StorageScans = std::unordered_map<const Storage*, StorageScan>;

// Errors of a storage are thrown as StorageError.
class TensorReader final : public Reader {
 public:
  TensorReader(const Tensor& tensor, StorageScans& storages);

  const std::byte* read(Range elements, ReadSpace& space) const override;

 private:
  struct View {
    StorageScan* storage;
    const Extent* extent;
    const Layout* layout;
    Box box;
    Range run;          // its count is meaningful if the reader is linear
    std::uint64_t end;  // just past its last element
    std::unique_ptr<Spool> staged = {};
  };

  void add_view(const Piece& piece, StorageScan& storage);
  void stage(View& view) const;
  void read_runs(Range units, std::byte* out, ReadSpace& space) const;
  void read_boxes(Range units, std::byte* out, ReadSpace& space) const;
  void free_decoder(const View& view, ReadSpace& space) const;
  void read_bytes(const View& view, std::uint64_t offset, std::byte* out, std::size_t length, ReadSpace& space) const;

  const Tensor& tensor_;
  Shape shape_;  // in units
  std::size_t unit_bytes_;
  std::vector<View> views_;  // in the order of their first elements
};

}  // namespace lens::core
