#include "scan/tensor_reader.hpp"

#include <bit>

#include "catalog/validate.hpp"
#include "scan/gather.hpp"

namespace lens::core {
namespace {

constexpr std::size_t staging_step_bytes = 256 << 10;
// One for zstd takes up to 2.5 MiB.
constexpr std::size_t most_decoders = 24;

static_assert(std::endian::native == std::endian::little, "blocks are handed to analyzers as little-endian");

// The distance from `origin` to a point, in flat memory of the given strides.
std::uint64_t distance(const Shape& origin, const Shape& point, const Shape& strides) {
  return flat_offset(point, strides) - flat_offset(origin, strides);
}

// The two halves of a complex number are swapped each by itself, and the inside of a packed block not at all.
std::size_t swapped_bytes(const Tensor& tensor) {
  if (tensor.values_per_unit() > 1) return 1;
  return tensor.unit_bytes() / (traits(tensor.dtype).kind == Kind::complex ? 2 : 1);
}

void swap_bytes(std::byte* data, std::size_t length, std::size_t width) {
  for (std::byte* word = data; word + width <= data + length; word += width) std::reverse(word, word + width);
}

}  // namespace

bool is_decoded_piece_by_piece(const Tensor& tensor) {
  if (tensor.pieces.size() <= most_decoders) return false;
  const Shape strides = dense_strides(tensor.shape);
  std::vector<std::pair<std::uint64_t, int>> changes;
  for (const Piece& piece : tensor.pieces) {
    if (!piece.storage->declared().source->is_sequential()) continue;
    const std::uint64_t first = flat_offset(piece.origin, strides);
    changes.emplace_back(first, 1);
    changes.emplace_back(first + span_elements(piece.extent, strides), -1);
  }
  std::ranges::sort(changes);
  std::size_t open = 0;
  return std::ranges::any_of(changes, [&](const auto& change) { return (open += change.second) > most_decoders; });
}

TensorReader::TensorReader(const Tensor& tensor, StorageScans& storages)
    : tensor_(tensor), shape_(tensor.unit_shape()), unit_bytes_(tensor.unit_bytes()) {
  if (is_decoded_piece_by_piece(tensor)) band_ = std::make_unique<Band>();
  views_.reserve(tensor.pieces.size());
  for (const Piece& piece : tensor.pieces) {
    try {
      add_view(piece, storages.at(piece.storage));
    } catch (const Error& error) {
      throw StorageError(error, piece.storage);
    }
  }
  std::ranges::sort(views_, [](const View& a, const View& b) { return a.run.first < b.run.first; });
}

void TensorReader::add_view(const Piece& piece, StorageScan* scan) {
  const Extent& extent = scan != nullptr ? scan->open() : piece.storage->exact();
  check_piece_bounds(tensor_, piece);
  const Layout& layout = piece.storage->layout_or(piece.layout);
  Box box = piece.extent.empty() ? Box{Shape(shape_.size()), shape_} : Box{piece.origin, piece.extent};
  const Shape strides = dense_strides(shape_);
  const Range run{flat_offset(box.origin, strides), element_count(box.extent)};
  is_linear_ = is_linear_ && is_dense(box.extent, strides) && is_dense(box.extent, layout.strides);
  is_sequential_ = is_sequential_ || extent.source->is_sequential();
  is_remote_ = is_remote_ || extent.source->is_remote();
  const std::uint64_t end = run.first + span_elements(box.extent, strides);
  views_.push_back({piece.storage, scan, &extent, &layout, std::move(box), run, end});
  // Every slab of a transposed tensor needs a little of all its bytes, so a remote one is fetched once, in order, and
  // kept.
  if (View& view = views_.back();
      !band_ && extent.source->is_remote() && !is_monotonic(view.box.extent, layout.strides)) {
    view.staged = std::make_unique<Spool>(staged_memory_bytes / tensor_.pieces.size());
    copy(view, *view.staged);
  }
}

// Returns how many bytes that took.
std::uint64_t TensorReader::copy(const View& view, Spool& spool) const {
  const std::uint64_t span = span_elements(view.box.extent, view.layout->strides) * unit_bytes_;
  CrcFollower crc;
  Buffer buffer;
  for (std::uint64_t done = 0; done < span; done += staging_step_bytes) {
    const std::size_t length = std::min<std::uint64_t>(staging_step_bytes, span - done);
    const std::uint64_t offset = view.layout->offset + done;
    if (view.scan != nullptr) view.scan->catch_up(offset, length);
    view.extent->source->read(view.extent->offset + offset, buffer.reserve(length), length);
    crc.observe(view.scan, *view.extent, offset, buffer.data(), length);
    spool.append(buffer.data(), length);
  }
  crc.flush();
  return span;
}

void TensorReader::enter_band(const View& view, ReadSpace& space) const {
  if (!band_ || view.offset_in_band != unknown || !view.extent->source->is_sequential()) return;
  if (band_->views == 0) {
    band_->spool.emplace(staged_memory_bytes);
    band_->bytes = 0;
  }
  try {
    const std::uint64_t bytes = copy(view, *band_->spool);
    view.offset_in_band = std::exchange(band_->bytes, band_->bytes + bytes);
  } catch (const Error& error) {
    throw StorageError(error, view.storage);
  }
  ++band_->views;
  free_decoder(view, space);
}

void TensorReader::leave_band(const View& view) const {
  // Without a band, workers share the view, and none may write to it.
  if (band_ && std::exchange(view.offset_in_band, unknown) != unknown) --band_->views;
}

const std::byte* TensorReader::read(Range elements, ReadSpace& space) const {
  const std::size_t element_bytes = traits(tensor_.dtype).bytes;
  if (tensor_.is_computed()) {
    const Callbacks& callbacks = *tensor_.callbacks;
    void* out = space.decoded.reserve(elements.count * element_bytes);
    callbacks.format->call(callbacks.read, callbacks.read_context, elements.first, elements.count, out);
    return space.decoded.data();
  }

  const std::uint64_t per_unit = tensor_.values_per_unit();
  const Range units = units_of(elements);
  const std::byte* stored = find_preloaded(units, space);
  if (stored == nullptr) {
    std::byte* out = space.stored.reserve(units.count * unit_bytes_);
    is_linear_ ? read_runs(units, out, space) : read_boxes(units, out, space);
    stored = out;
  }
  if (!tensor_.is_encoded()) return stored;

  const lens_encoding& encoding = tensor_.callbacks->encoding;
  void* decoded = space.decoded.reserve(units.count * per_unit * element_bytes);
  tensor_.callbacks->format->call(encoding.decode, encoding.context, static_cast<const void*>(stored), units.count,
                                  units.first * per_unit, decoded);
  return space.decoded.data() + elements.first % per_unit * element_bytes;
}

Range TensorReader::units_of(Range elements) const {
  const std::uint64_t per_unit = tensor_.values_per_unit();
  return {elements.first / per_unit, divide_up(elements.end(), per_unit) - elements.first / per_unit};
}

bool TensorReader::is_plain() const {
  return is_linear_ && !is_sequential_ && !is_remote_ && views_.size() == 1 && !tensor_.is_computed() &&
         (views_[0].extent->flags & LENS_STORAGE_BIG_ENDIAN) == 0;
}

// Blocks of narrow values are read several at a time, which saves system calls.
void TensorReader::expect(Range block, Range slab, ReadSpace& space) const {
  if (!is_plain() || block.end() == slab.end()) return;
  const Range units = units_of(block);
  const std::size_t length = units.count * unit_bytes_;
  Source& source = *views_[0].extent->source;
  const std::uint64_t offset = views_[0].extent->offset + views_[0].layout->offset + units.first * unit_bytes_;
  if (2 * length > Preloaded::most_bytes || space.preloaded.find(source, offset, length) != nullptr) return;
  const std::uint64_t rest = (units_of(slab).end() - units.first) * unit_bytes_;
  space.preloaded.load(source, offset, std::min<std::uint64_t>(rest, Preloaded::most_bytes / length * length));
}

const std::byte* TensorReader::find_preloaded(Range units, ReadSpace& space) const {
  if (!is_plain()) return nullptr;
  const View& view = views_[0];
  const std::uint64_t offset = view.layout->offset + units.first * unit_bytes_;
  const std::size_t length = units.count * unit_bytes_;
  const std::byte* held = space.preloaded.find(*view.extent->source, view.extent->offset + offset, length);
  if (held == nullptr || reinterpret_cast<std::uintptr_t>(held) % alignof(std::max_align_t) != 0) return nullptr;
  space.crc.observe(view.scan, *view.extent, offset, held, length);
  return held;
}

void TensorReader::read_runs(Range units, std::byte* out, ReadSpace& space) const {
  auto view = std::ranges::partition_point(views_, [&](const View& v) { return v.run.end() <= units.first; });
  for (std::uint64_t at = units.first; at < units.end(); ++view) {
    const std::uint64_t count = std::min(units.end(), view->run.end()) - at;
    read_bytes(*view, (at - view->run.first) * unit_bytes_, out + (at - units.first) * unit_bytes_, count * unit_bytes_,
               space);
    at += count;
    if (at == view->end) free_decoder(*view, space);
  }
}

// A tensor of thousands of compressed chunks keeps only the decoders of those that it is in the middle of.
void TensorReader::free_decoder(const View& view, ReadSpace& space) const {
  if (!is_sequential_ || views_.size() == 1) return;
  space.crc.flush();
  if (view.scan != nullptr) view.scan->settle_sole_view(space.scratch);
}

void TensorReader::read_boxes(Range units, std::byte* out, ReadSpace& space) const {
  const Shape out_strides = dense_strides(shape_);
  const std::vector<Box> wanted = boxes_of_range(units.first, units.count, shape_);
  Box common;
  for (const View& view : views_) {
    if (view.run.first >= units.end()) break;
    if (view.end <= units.first) continue;
    for (const Box& box : wanted) {
      if (!intersect(view.box, box, common)) continue;
      enter_band(view, space);
      const Shape strides = view.layout->strides.empty() ? dense_strides(view.box.extent) : view.layout->strides;
      const std::uint64_t start = distance(view.box.origin, common.origin, strides) * unit_bytes_;
      const auto read = [&](std::uint64_t offset, std::byte* to, std::size_t length) {
        read_bytes(view, start + offset, to, length, space);
      };
      gather(axes_of(common.extent, strides, out_strides), unit_bytes_, read,
             out + (flat_offset(common.origin, out_strides) - units.first) * unit_bytes_, space.scratch);
    }
    if (view.end > units.end()) continue;
    leave_band(view);
    free_decoder(view, space);
  }
}

void TensorReader::read_bytes(const View& view, std::uint64_t offset, std::byte* out, std::size_t length,
                              ReadSpace& space) const {
  if (view.staged) {
    view.staged->read(offset, out, length);
  } else if (view.offset_in_band != unknown) {
    band_->spool->read(view.offset_in_band + offset, out, length);
  } else {
    offset += view.layout->offset;
    try {
      if (view.scan != nullptr) view.scan->catch_up(offset, length);
      space.preloaded.read(*view.extent->source, view.extent->offset + offset, out, length);
    } catch (const Error& error) {
      throw StorageError(error, view.storage);
    }
    space.crc.observe(view.scan, *view.extent, offset, out, length);
  }
  if ((view.extent->flags & LENS_STORAGE_BIG_ENDIAN) != 0) swap_bytes(out, length, swapped_bytes(tensor_));
}

std::string read_whole(const Tensor& tensor) {
  StorageScans storages;
  for (const Piece& piece : tensor.pieces) {
    storages.add_view(*piece.storage, true);
    storages.add_view(*piece.storage, false);  // so that no checksum is worked out now
  }
  ReadSpace space;
  std::string bytes;
  try {
    const std::byte* data = TensorReader(tensor, storages).read({0, tensor.element_count}, space);
    bytes.assign(reinterpret_cast<const char*>(data), tensor.element_count * traits(tensor.dtype).bytes);
  } catch (const Error& error) {
    if (error.status() != LENS_DAMAGED && error.status() != LENS_UNSUPPORTED) throw;
  }
  for (const Piece& piece : tensor.pieces) {
    if (StorageScan* scan = storages.at(piece.storage)) scan->finish_view(space.scratch);
  }
  return bytes;
}

}  // namespace lens::core
