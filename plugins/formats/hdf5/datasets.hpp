// Turns datasets into tensors.
#pragma once

#include "formats/hdf5/chunks.hpp"
#include "formats/hdf5/file.hpp"

namespace hdf5 {

struct ByteRange {
  std::uint64_t offset;
  std::uint64_t end;
};

// Where a dataset's values lie in the file.
std::vector<ByteRange> ranges_of(const Dataset& dataset);

// What is wrong with the sizes of its data. Empty if nothing is.
std::string size_fault(const Dataset& dataset);

// How many values the dataset lacks. 0 also if its fill value may stand for them, as in a log with room to spare.
std::uint64_t lost_values(std::string_view path, const Dataset& dataset);

class Tensors {
 public:
  Tensors(const File& file, lens::Catalog& catalog) : file_(file), catalog_(catalog) {}

  // Without a name. The dataset has a dtype and sound sizes, lies within the file, and has lost no values.
  // Throws an Error of LENS_UNSUPPORTED for one that cannot be decoded.
  lens::TensorSpec describe(const std::shared_ptr<const Dataset>& dataset);

 private:
  lens::Piece stored_piece(const Dataset& dataset, std::uint64_t offset, std::uint64_t length);
  lens::StorageId in_memory(const Dataset& dataset, const std::string& bytes);
  std::vector<lens::Piece> chunk_pieces(const Dataset& dataset);
  void check_limits(const Dataset& dataset);

  const File& file_;
  lens::Catalog& catalog_;
  std::optional<lens::StorageId> checksummed_;
  std::shared_ptr<ChunkCache> cache_ = make_chunk_cache();
  std::uint64_t piece_count_ = 0;
  std::uint64_t unwritten_bytes_ = 0;
};

}  // namespace hdf5
