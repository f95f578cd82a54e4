#include "scan/needs.hpp"

#include <unordered_map>

#include "io/file_source.hpp"
#include "scan/tensor_reader.hpp"

namespace lens::core {
namespace {

// What a format reads to locate a storage in its envelope, a decoder's first input included, and to find its checksum.
constexpr std::uint64_t envelope_head_bytes = 320 << 10;
constexpr std::uint64_t envelope_tail_bytes = 4 << 10;

struct Use {
  double opened;
  double first_read;
  double last_read;
  double finished;
};

// A column shard is read all through its tensor's time, and a row shard during its own part of it.
Use use_of(const Tensor& tensor, const Piece& piece, double start) {
  const auto bytes = static_cast<double>(tensor.stored_bytes());
  if (piece.extent.empty()) return {start, start, start + bytes, start + bytes};
  const Shape strides = dense_strides(tensor.shape);
  double first = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis)
    first += static_cast<double>(piece.origin[axis] * strides[axis]);
  const auto span = static_cast<double>(span_elements(piece.extent, strides));
  const auto unit = static_cast<double>(tensor.unit_bytes());
  return {start, start + first * unit, start + (first + span) * unit, start + bytes};
}

std::vector<Use> uses_of(const Tensor& tensor, double start) {
  std::vector<Use> uses;
  for (const Piece& piece : tensor.pieces) uses.push_back(use_of(tensor, piece, start));
  if (!is_decoded_piece_by_piece(tensor)) return uses;
  std::vector<std::pair<double, std::size_t>> order;
  for (const Use& use : uses) order.emplace_back(use.first_read, order.size());
  std::ranges::sort(order);
  for (const auto& [first_read, i] : order) {
    uses[i].first_read = start;
    uses[i].last_read = start += static_cast<double>(element_count(tensor.pieces[i].extent) * tensor.unit_bytes());
  }
  return uses;
}

// A checksum needs all of a storage, unless some tensor in it is not to be fetched.
bool is_read_whole(const Storage& storage, const StorageScan& scan) {
  return storage.declared().source->is_sequential() ||
         (!scan.has_unread_view() && (storage.is_deferred() || storage.declared().checksum_kind != LENS_CHECKSUM_NONE));
}

// In an envelope, the data starts at some small distance that is not yet known.
FileRange viewed_range(const Tensor& tensor, const Piece& piece) {
  const Extent& storage = piece.storage->declared();
  std::uint64_t bytes = storage.length;
  try {
    const Shape& extent = piece.extent.empty() ? tensor.unit_shape() : piece.extent;
    bytes = checked_multiply(span_elements(extent, piece.layout.strides), tensor.unit_bytes());
    if (piece.storage->is_deferred()) bytes = checked_add(bytes, envelope_tail_bytes);
  } catch (const Error&) {
    // It is reported when the tensor is opened.
  }
  const std::uint64_t offset = std::min(piece.layout.offset, storage.length);
  return storage.source->in_file(storage.offset + offset, std::min(bytes, storage.length - offset));
}

void add_whole(const Storage& storage, const Use& use, std::vector<Need>& needs) {
  const FileRange all = storage.declared().in_file();
  const std::uint64_t head = storage.is_deferred() ? std::min(envelope_head_bytes, all.length) : 0;
  const std::uint64_t tail = storage.is_deferred() ? std::min(envelope_tail_bytes, all.length - head) : 0;
  const std::uint64_t body = all.length - head - tail;
  needs.push_back({{all.file, all.offset, head}, &storage, use.opened, use.finished, true});
  needs.push_back({{all.file, all.offset + head, body}, &storage, use.first_read, use.last_read, false});
  needs.push_back({{all.file, all.offset + head + body, tail}, &storage, use.last_read, use.finished, true});
}

}  // namespace

std::vector<Need> remote_needs(const std::vector<Tensor>& tensors, const std::vector<std::size_t>& order,
                               const StorageScans& storages) {
  std::vector<Need> needs;
  std::unordered_map<const Storage*, Use> whole;
  double now = 0;
  // A copy is read along with its tensor, whose size sets the pace.
  const auto add = [&](const Tensor& tensor, double pace) {
    std::vector<Use> uses;
    for (std::size_t i = 0; i < tensor.pieces.size(); ++i) {
      const Piece& piece = tensor.pieces[i];
      if (!piece.storage->declared().source->is_remote()) continue;
      if (uses.empty()) uses = uses_of(tensor, 0);
      const Use use{now, now + pace * uses[i].first_read, now + pace * uses[i].last_read,
                    now + pace * uses[i].finished};
      if (!is_read_whole(*piece.storage, *storages.at(piece.storage))) {
        needs.push_back({viewed_range(tensor, piece), piece.storage, use.first_read, use.last_read, false});
        continue;
      }
      Use& all_uses = whole.try_emplace(piece.storage, use).first->second;
      all_uses.last_read = std::max(all_uses.last_read, use.last_read);
      all_uses.finished = use.finished;
    }
  };
  for (const std::size_t index : order) {
    const Tensor& tensor = tensors[index];
    add(tensor, 1);
    for (const Copy& copy : *tensor.copies)
      add(tensor.stored_in(copy), static_cast<double>(tensor.unit_bytes()) / traits(copy.dtype).bytes);
    now += static_cast<double>(tensor.stored_bytes());
  }
  for (const auto& [storage, use] : whole) add_whole(*storage, use, needs);
  return needs;
}

void add_local_needs(const Tensor& tensor, double start, double duration, std::vector<Need>& needs) {
  const double pace = duration / std::max(1.0, static_cast<double>(tensor.stored_bytes()));
  for (const Piece& piece : tensor.pieces) {
    if (piece.storage->declared().source->is_remote()) continue;
    const FileRange range = viewed_range(tensor, piece);
    if (range.file == nullptr) continue;
    const Use use = use_of(tensor, piece, 0);
    needs.push_back({range, piece.storage, start + pace * use.first_read, start + pace * use.last_read, false});
  }
}

}  // namespace lens::core
