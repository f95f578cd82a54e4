// Reads a stored tensor, however it is sharded, strided, compressed or encoded.
#pragma once

#include "io/spool.hpp"
#include "model/geometry.hpp"
#include "model/tensor.hpp"
#include "scan/reader.hpp"

namespace lens::core {

// Whether a row crosses so many compressed pieces that a decoder for each would take too much memory. Each is then
// decoded whole when it is first needed, and kept until it has been read.
bool is_decoded_piece_by_piece(const Tensor& tensor);

// Errors of a storage are thrown as StorageError.
class TensorReader final : public Reader {
 public:
  TensorReader(const Tensor& tensor, StorageScans& storages);

  const std::byte* read(Range elements, ReadSpace& space) const override;
  void expect(Range block, Range slab, ReadSpace& space) const override;

 private:
  struct View {
    const Storage* storage;
    StorageScan* scan;  // if it needs one
    const Extent* extent;
    const Layout* layout;
    Box box;
    Range run;          // its count is meaningful if the reader is linear
    std::uint64_t end;  // just past its last element
    std::unique_ptr<Spool> staged = {};
    mutable std::uint64_t offset_in_band = unknown;
  };

  // The pieces that are being read, if the tensor is decoded piece by piece. Only one worker reads such a tensor.
  struct Band {
    std::optional<Spool> spool;
    std::uint64_t bytes = 0;
    std::size_t views = 0;
  };

  void add_view(const Piece& piece, StorageScan* scan);
  std::uint64_t copy(const View& view, Spool& spool) const;
  void enter_band(const View& view, ReadSpace& space) const;
  void leave_band(const View& view) const;
  [[nodiscard]] Range units_of(Range elements) const;
  // Whether it is one run of bytes in a local file, which analyzers can use as they are.
  [[nodiscard]] bool is_plain() const;
  // Null unless the units can be used where they lie.
  const std::byte* find_preloaded(Range units, ReadSpace& space) const;
  void read_runs(Range units, std::byte* out, ReadSpace& space) const;
  void read_boxes(Range units, std::byte* out, ReadSpace& space) const;
  void free_decoder(const View& view, ReadSpace& space) const;
  void read_bytes(const View& view, std::uint64_t offset, std::byte* out, std::size_t length, ReadSpace& space) const;

  const Tensor& tensor_;
  Shape shape_;  // in units
  std::size_t unit_bytes_;
  std::vector<View> views_;  // in the order of their first elements
  std::unique_ptr<Band> band_;
};

// Outside a pass. Damage gives no bytes, and is left for the scan to report.
std::string read_whole(const Tensor& tensor);

}  // namespace lens::core
