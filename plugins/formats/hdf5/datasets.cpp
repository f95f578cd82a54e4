#include "formats/hdf5/datasets.hpp"

#include <fmt/core.h>

#include "formats/hdf5/filters.hpp"
#include "lib/torch/topics.hpp"

namespace hdf5 {
namespace {

constexpr std::uint64_t max_chunk_bytes = 256 << 20;
constexpr std::uint64_t max_band_bytes = 512 << 20;
constexpr std::uint64_t max_unwritten_bytes = std::uint64_t{2} << 30;
// The host reads plain chunks best, but takes some hundred bytes to know each.
constexpr std::uint64_t max_pieces = 1 << 16;

std::uint32_t storage_flags(const Dataset& dataset) {
  return dataset.type.is_big_endian ? std::uint32_t{LENS_STORAGE_BIG_ENDIAN} : 0;
}

lens::Shape row_major_strides(const lens::Shape& shape) {
  lens::Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

ByteRange range_at(std::uint64_t offset, std::uint64_t length) {
  return {offset, offset + std::min(length, lens::unknown - offset)};
}

// HDF5 stores all that is written, even zeros. So what has no place in the file was never written.
std::uint64_t unwritten_values(const Dataset& dataset) {
  if (dataset.layout == Dataset::Layout::compact || dataset.offset_bytes != lens::unknown) return 0;
  std::uint64_t count = product(dataset.shape);
  if (dataset.chunks.empty()) return count;
  const lens::Shape grid = grid_of(dataset);
  if (dataset.chunks.size() == product(grid)) return 0;
  for (const Chunk& chunk : dataset.chunks) count -= product(box_of(dataset, grid, chunk.cell).extent);
  return count;
}

// What training appends to is made at its full size, and filled as it goes.
bool is_record(std::string_view path, bool is_matrix) {
  const std::string words = torch::words_of(path);
  if (torch::names_weights(path)) return false;
  // A layer may be called `score`, but a score has one axis.
  return torch::has_phrase(words, "history logs metrics replay_buffer") ||
         (!is_matrix && torch::topic_of(path) == torch::Topic::record);
}

}  // namespace

std::vector<ByteRange> ranges_of(const Dataset& dataset) {
  if (dataset.offset_bytes != lens::unknown) return {range_at(dataset.offset_bytes, dataset.length_bytes)};
  std::vector<ByteRange> ranges;
  for (const Chunk& chunk : dataset.chunks) {
    const ByteRange range = range_at(chunk.offset_bytes, chunk.length_bytes);
    if (!ranges.empty() && ranges.back().end == range.offset) {
      ranges.back().end = range.end;
    } else {
      ranges.push_back(range);
    }
  }
  return ranges;
}

std::string size_fault(const Dataset& dataset) {
  const std::uint64_t needed = product(dataset.shape, dataset.type.bytes);
  if (needed == lens::unknown) return "its size does not fit in 64 bits";
  if (dataset.offset_bytes != lens::unknown && dataset.length_bytes != needed) {
    return fmt::format("its shape needs {} bytes, and {} are stored", needed, dataset.length_bytes);
  }
  const std::uint64_t chunk_bytes = product(dataset.chunk_shape, dataset.type.bytes);
  for (const Chunk& chunk : dataset.chunks) {
    if (dataset.filters.empty() ? chunk.length_bytes != chunk_bytes : chunk.length_bytes / 2 > chunk_bytes + 4096) {
      return fmt::format("a chunk of {} bytes is stored in {}", chunk_bytes, chunk.length_bytes);
    }
  }
  return "";
}

std::uint64_t lost_values(std::string_view path, const Dataset& dataset) {
  const std::uint64_t unwritten = unwritten_values(dataset);
  if (unwritten == 0 || dataset.fill.empty()) return unwritten;
  const bool is_matrix = std::ranges::count_if(dataset.shape, [](std::uint64_t length) { return length > 1; }) > 1;
  const lens::Kind kind = lens::traits(dataset.type.dtype).kind;
  if (kind == lens::Kind::boolean || is_record(path, is_matrix)) return 0;
  if (kind == lens::Kind::floating || kind == lens::Kind::complex) {
    const bool is_constant_vector = dataset.is_fill_chosen && !is_matrix && dataset.chunks.empty();
    return is_constant_vector ? 0 : unwritten;
  }
  // Integers are counters and tables, unless they are a quantized matrix.
  return is_matrix && (!dataset.is_fill_chosen || dataset.type.bytes == 1) ? unwritten : 0;
}

lens::TensorSpec Tensors::describe(const std::shared_ptr<const Dataset>& dataset) {
  lens::TensorSpec tensor{.name = "", .dtype = dataset->type.dtype, .shape = dataset->shape};
  if (product(dataset->shape) == 0) return tensor;
  if (dataset->layout == Dataset::Layout::compact) {
    tensor.pieces = {{in_memory(*dataset, dataset->compact_bytes)}};
  } else if (dataset->offset_bytes != lens::unknown) {
    tensor.pieces = {stored_piece(*dataset, dataset->offset_bytes, dataset->length_bytes)};
  } else if (dataset->chunks.empty()) {
    tensor.pieces = {{in_memory(*dataset, dataset->fill), {0, lens::Shape(dataset->shape.size())}}};
  } else if (const std::uint64_t cells = product(grid_of(*dataset));
             dataset->filters.empty() && piece_count_ + cells <= max_pieces) {
    piece_count_ += cells;
    tensor.pieces = chunk_pieces(*dataset);
  } else {
    check_limits(*dataset);
    tensor.read =
        chunk_reader(file_.source, file_.offset_bytes == lens::unknown ? 0 : file_.offset_bytes, dataset, cache_);
  }
  return tensor;
}

lens::Piece Tensors::stored_piece(const Dataset& dataset, std::uint64_t offset, std::uint64_t length) {
  if (!file_.crc || dataset.type.is_big_endian) {
    return {catalog_.add(lens::Storage{file_.source, offset, length, LENS_CHECKSUM_NONE, 0, storage_flags(dataset)})};
  }
  // An archive's checksum covers the whole file, so that is the storage.
  if (!checksummed_) {
    checksummed_ = catalog_.add(lens::Storage{file_.source, 0, file_.source.size(), LENS_CHECKSUM_CRC32, *file_.crc});
  }
  return {*checksummed_, {offset}};
}

lens::StorageId Tensors::in_memory(const Dataset& dataset, const std::string& bytes) {
  return catalog_.add(
      lens::Storage{file_.source.from_memory(bytes), 0, bytes.size(), LENS_CHECKSUM_NONE, 0, storage_flags(dataset)});
}

std::vector<lens::Piece> Tensors::chunk_pieces(const Dataset& dataset) {
  const lens::Shape grid = grid_of(dataset);
  const lens::Shape strides = row_major_strides(dataset.chunk_shape);
  std::optional<lens::StorageId> fill;
  std::vector<lens::Piece> pieces;
  auto chunk = dataset.chunks.begin();
  for (std::uint64_t cell = 0; cell < product(grid); ++cell) {
    if (chunk != dataset.chunks.end() && chunk->cell == cell) {
      pieces.push_back(stored_piece(dataset, chunk->offset_bytes, chunk->length_bytes));
      pieces.back().layout.stride_elements = strides;
      ++chunk;
    } else {
      if (!fill) fill = in_memory(dataset, dataset.fill);
      pieces.push_back({*fill, {0, lens::Shape(grid.size())}});
    }
    Box box = box_of(dataset, grid, cell);
    pieces.back().origin = std::move(box.origin);
    pieces.back().extent = std::move(box.extent);
  }
  return pieces;
}

void Tensors::check_limits(const Dataset& dataset) {
  if (const auto name = missing_filter(dataset)) {
    throw lens::unsupported(
        fmt::format("it needs the HDF5 filter {}, which lens lacks. Run h5repack -f NONE on the file", *name));
  }
  const std::uint64_t chunk_bytes = product(dataset.chunk_shape, dataset.type.bytes);
  if (chunk_bytes > max_chunk_bytes || band_bytes(dataset) > max_band_bytes) {
    throw lens::unsupported(
        fmt::format("its chunks are past the limit of {} MiB each, or {} MiB side by side. Run "
                    "h5repack -l CONTI on the file",
                    max_chunk_bytes >> 20, max_band_bytes >> 20));
  }
  const std::uint64_t unwritten = (product(grid_of(dataset)) - dataset.chunks.size()) * chunk_bytes;
  if (unwritten > max_unwritten_bytes - unwritten_bytes_) {
    throw lens::unsupported(
        fmt::format("the file's unwritten chunks are past the limit of {} GiB", max_unwritten_bytes >> 30));
  }
  unwritten_bytes_ += unwritten;
}

}  // namespace hdf5
