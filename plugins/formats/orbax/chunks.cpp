#include "formats/orbax/chunks.hpp"

#include <fmt/core.h>

#include "formats/orbax/streams.hpp"
#include "lib/codecs/codecs.hpp"

namespace orbax {
namespace {

std::uint64_t product(const lens::Shape& shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t length : shape) count = lens::checked_multiply(count, length);
  return count;
}

lens::Shape grid_of(const lens::Shape& whole, const lens::Shape& part) {
  lens::Shape grid(whole.size());
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    grid[axis] = whole[axis] / part[axis] + (whole[axis] % part[axis] != 0 ? 1 : 0);
  }
  return grid;
}

lens::Shape position_in(const lens::Shape& grid, std::uint64_t number) {
  lens::Shape position(grid.size());
  for (std::size_t axis = grid.size(); axis-- > 0; number /= grid[axis]) position[axis] = number % grid[axis];
  return position;
}

std::uint64_t chunk_bytes(const ZarrArray& array) {
  return lens::checked_multiply(product(array.chunk_shape), array.type.stored_bytes);
}

lens::Storage decoded(const ZarrArray& array, const Value& value, const lens_codec* codec) {
  const std::uint64_t bytes = chunk_bytes(array);
  const std::uint32_t flags = array.is_big_endian ? unsigned{LENS_STORAGE_BIG_ENDIAN} : 0U;
  if (codec == nullptr) return {value.source, value.offset, bytes, LENS_CHECKSUM_NONE, 0, flags};
  return {value.source.slice(value.offset, value.length).decode(codec, bytes), 0, bytes, LENS_CHECKSUM_NONE, 0, flags};
}

// A value that is a whole file, and too short, was cut.
Fault wrong_size(const Value& value, std::uint64_t needed_bytes, const std::string& key) {
  if (value.length == value.source.size() && value.length < needed_bytes) return truncated(value.source, needed_bytes);
  return malformed(value.source.name(),
                   fmt::format("'{}' has {} bytes where its metadata needs {}", key, value.length, needed_bytes),
                   value.offset, value.length);
}

lens::Storage storage_of(const ZarrArray& array, const Value& value, const std::string& key) {
  if (!array.is_zstd) {
    if (value.length != chunk_bytes(array)) throw wrong_size(value, chunk_bytes(array), key);
    return decoded(array, value, nullptr);
  }
  if (value.length == 0) throw wrong_size(value, 1, key);
  return decoded(array, value, codecs::zstd());
}

class Shard {
 public:
  Shard(const ZarrArray& array, const ShardIndex& layout, const Value& value, const std::string& key)
      : array_(array), layout_(layout), value_(value), key_(key) {
    const std::uint64_t chunks = product(grid_of(array.cell_shape, array.chunk_shape));
    index_bytes_ = chunks * index_entry_bytes + (layout.has_crc ? crc_bytes : 0);
    if (value.length < index_bytes_) throw wrong_size(value, index_bytes_, key);
    index_offset_ = value.offset + (layout.is_at_start ? 0 : value.length - index_bytes_);
  }

  // Orbax puts one chunk in each shard. Remotely, fetching its index now would cost a request for every chunk.
  [[nodiscard]] bool can_verify_in_passing() const {
    return value_.source.is_remote() && array_.is_zstd && !layout_.is_at_start &&
           index_bytes_ == index_entry_bytes + crc_bytes && value_.length > index_bytes_;
  }

  std::optional<lens::Storage> chunk(std::uint64_t number) {
    if (index_.empty()) read_index();
    const std::string_view entry = std::string_view(index_).substr(number * index_entry_bytes, index_entry_bytes);
    const std::uint64_t offset = little_endian(entry.substr(0, 8));
    const std::uint64_t length = little_endian(entry.substr(8));
    if (offset == lens::unknown && length == lens::unknown) return std::nullopt;
    if (offset > value_.length || length > value_.length - offset) {
      if (layout_.is_at_start) throw wrong_size(value_, lens::checked_add(offset, length), key_);
      throw malformed(value_.source.name(), fmt::format("the index of '{}' points outside its shard", key_),
                      index_offset_, index_bytes_);
    }
    used_bytes_ += length;
    if (used_bytes_ > value_.length) throw lens::unsupported(fmt::format("the chunks of '{}' share bytes", key_));
    return storage_of(array_, {value_.source, value_.offset + offset, length}, key_);
  }

 private:
  void read_index() {
    index_ = value_.source.read(index_offset_, index_bytes_);
    if (!layout_.has_crc || ends_with_its_crc(index_)) return;
    throw checksum_mismatch(
        value_.source.name(),
        fmt::format("the index of the shard '{}' fails its CRC-32C, so the shard was changed or cut", key_),
        index_offset_, index_bytes_);
  }

  const ZarrArray& array_;
  ShardIndex layout_;
  Value value_;
  const std::string& key_;
  std::uint64_t index_bytes_ = 0;
  std::uint64_t index_offset_ = 0;
  std::uint64_t used_bytes_ = 0;
  std::string index_;
};

void find_chunks(const ZarrArray& array, const lens::Shape& position, const std::optional<Value>& value, Cell& cell) {
  std::optional<Shard> shard;
  if (value && array.index) shard.emplace(array, *array.index, *value, cell.key);
  const lens::Shape grid = grid_of(array.cell_shape, array.chunk_shape);
  for (std::uint64_t number = 0, count = product(grid); number < count; ++number) {
    Chunk chunk{position_in(grid, number)};
    bool is_inside = true;
    for (std::size_t axis = 0; axis < grid.size(); ++axis) {
      std::uint64_t& origin = chunk.origin[axis];
      origin = lens::checked_add(position[axis] * array.cell_shape[axis], origin * array.chunk_shape[axis]);
      is_inside = is_inside && origin < array.shape[axis];
    }
    if (!is_inside) continue;
    if (value && !shard) {
      chunk.storage = storage_of(array, *value, cell.key);
    } else if (value && shard) {
      // The host stops short of the end of a chunk that is padded.
      const bool is_streamed = shard->can_verify_in_passing() && extent_of(array, chunk) == array.chunk_shape;
      chunk.storage = is_streamed ? decoded(array, *value, zstd_then_index()) : shard->chunk(number);
    }
    cell.chunks.push_back(std::move(chunk));
  }
}

}  // namespace

std::uint64_t cell_count(const ZarrArray& array) { return product(grid_of(array.shape, array.cell_shape)); }

std::uint64_t chunk_count(const ZarrArray& array) {
  chunk_bytes(array);
  return lens::checked_multiply(cell_count(array), product(grid_of(array.cell_shape, array.chunk_shape)));
}

Cell find_cell(const Store& store, const std::string& path, const ZarrArray& array, std::uint64_t number) {
  const lens::Shape position = position_in(grid_of(array.shape, array.cell_shape), number);
  Cell cell{path + '/' + array.key_of(position), {}, {}};
  cell.failure = attempt(store.file_of(cell.key), [&] { find_chunks(array, position, store.find(cell.key), cell); });
  return cell;
}

lens::Shape extent_of(const ZarrArray& array, const Chunk& chunk) {
  lens::Shape extent(array.shape.size());
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    extent[axis] = std::min(array.chunk_shape[axis], array.shape[axis] - chunk.origin[axis]);
  }
  return extent;
}

lens::Piece piece_of(const ZarrArray& array, const Chunk& chunk, lens::StorageId storage) {
  // An absent chunk repeats one element.
  lens::Shape strides(array.shape.size());
  std::uint64_t stride = chunk.storage ? 1 : 0;
  for (std::size_t i = strides.size(); i-- > 0; stride *= array.chunk_shape[array.axis_order[i]]) {
    strides[array.axis_order[i]] = stride;
  }
  return {storage, {0, std::move(strides)}, chunk.origin, extent_of(array, chunk)};
}

}  // namespace orbax
