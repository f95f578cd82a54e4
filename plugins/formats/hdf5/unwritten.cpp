#include "formats/hdf5/unwritten.hpp"

#include <lens/sdk/tensor.hpp>

#include "lib/torch/topics.hpp"

namespace hdf5 {
namespace {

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

}  // namespace hdf5
