#include "scan/batches.hpp"

namespace lens::core {
namespace {

// Long enough that two workers seldom write to neighbouring tensors at once.
constexpr std::uint64_t most_batch_bytes = 2 << 20;
constexpr std::ptrdiff_t most_batch_tensors = 256;
constexpr std::uint64_t most_preloaded_bytes = Preloaded::most_bytes;
// A larger tensor takes longer to copy once more than to ask the system for.
constexpr std::uint64_t most_small_bytes = 32 << 10;

bool is_small(const Work& work) { return work.stream == nullptr && !work.is_remote && work.bytes <= most_small_bytes; }

}  // namespace

std::vector<Batch> batches_of(const std::vector<Work>& work) {
  std::vector<Batch> batches;
  for (auto first = work.begin(), end = first; first != work.end(); first = end) {
    std::uint64_t bytes = first->bytes;
    const auto joins = [&](const Work& next) {
      if (first->stream != nullptr) return next.stream == first->stream;
      bytes += next.bytes;
      return is_small(*first) && is_small(next) && bytes <= most_batch_bytes && end - first < most_batch_tensors;
    };
    for (++end; end != work.end() && joins(*end);) ++end;
    batches.emplace_back(first, end);
  }
  return batches;
}

Batch next_to_preload(Batch batch) {
  std::uint64_t bytes = 0;
  const auto is_too_much = [&](const Work& work) { return (bytes += work.bytes) > most_preloaded_bytes; };
  return {batch.begin(), std::find_if(batch.begin() + 1, batch.end(), is_too_much)};
}

void preload(const Checkpoint& checkpoint, Batch batch, std::size_t side, ReadSpace& space) {
  Source* source = nullptr;
  std::uint64_t begin = unknown;
  std::uint64_t end = 0;
  std::uint64_t wanted = 0;
  for (const Work& work : batch) {
    if (work.tensors[side] == no_tensor) continue;
    for (const Piece& piece : checkpoint.at(work.tensors[side]).pieces) {
      const Extent& extent = piece.storage->declared();
      if (source == nullptr) source = extent.source;
      if (extent.source != source || extent.length > most_preloaded_bytes) continue;
      begin = std::min(begin, extent.offset);
      end = std::max(end, extent.offset + extent.length);
      wanted += extent.length;
    }
  }
  if (wanted > 0 && !source->is_sequential() && end - begin <= 2 * std::min(wanted, most_preloaded_bytes))
    space.preloaded.load(*source, begin, end - begin);
}

}  // namespace lens::core
