// What libhdf5 says about a group or a dataset. It crosses from the library's process, so nothing in it is trusted.
#pragma once

#include <algorithm>

#include <lens/sdk/format.hpp>

namespace hdf5 {

// Stands for the root group's address.
inline constexpr std::uint64_t root_address = lens::unknown;
// In a file, written or not.
inline constexpr std::uint64_t max_chunks = 4'000'000;
inline constexpr std::uint64_t max_links = 2'000'000;

struct Link {
  std::string name;
  std::uint64_t address = lens::unknown;  // unknown if the link leaves the file

  void transfer(auto& archive) { archive(name, address); }
};

struct Filter {
  std::uint64_t id = 0;
  std::uint64_t parameter = 0;  // the first

  void transfer(auto& archive) { archive(id, parameter); }
};

struct Chunk {
  std::uint64_t cell = 0;  // its row-major position in the grid of chunks
  std::uint64_t offset_bytes = 0;
  std::uint32_t length_bytes = 0;
  std::uint32_t skipped_filters = 0;  // a bit for each
};

struct Type {
  lens_dtype dtype = 0;  // 0 if lens has none for it
  std::string name;      // for those
  std::uint64_t bytes = 0;
  bool is_big_endian = false;
  bool is_opaque = false;

  void transfer(auto& archive) { archive(dtype, name, bytes, is_big_endian, is_opaque); }
};

struct Group {
  std::vector<Link> links;
  // Attributes of Keras's .h5 files.
  std::vector<std::string> promised_paths;
  std::string keras_version;

  void transfer(auto& archive) { archive(links, promised_paths, keras_version); }
};

struct Dataset {
  enum class Layout : std::uint8_t { compact, contiguous, chunked };

  Type type;
  lens::Shape shape;
  Layout layout = Layout::contiguous;
  std::string compact_bytes;
  std::uint64_t offset_bytes = lens::unknown;  // of contiguous data, if it was written
  std::uint64_t length_bytes = 0;
  lens::Shape chunk_shape;
  std::vector<Chunk> chunks;  // those that were written, by cell
  std::vector<Filter> filters;
  std::string fill;             // one element; empty if what was not written has no value
  bool is_fill_chosen = false;  // by the writer, rather than the library's zero

  void transfer(auto& archive) {
    archive(type, shape, layout, compact_bytes, offset_bytes, length_bytes, chunk_shape, chunks, filters, fill,
            is_fill_chosen);
  }
};

struct Object {
  enum class Kind : std::uint8_t { nothing, group, dataset, no_numbers };

  Kind kind = Kind::nothing;
  std::uint64_t address = 0;
  std::uint64_t declared_file_bytes = 0;
  // With either, the rest holds what was learned before it.
  std::string damage;
  std::string unread_reason;
  Group group;
  Dataset dataset;

  void transfer(auto& archive) { archive(kind, address, declared_file_bytes, damage, unread_reason, group, dataset); }
};

// How many chunks lie along each axis.
inline lens::Shape grid_of(const Dataset& dataset) {
  lens::Shape grid(dataset.shape.size());
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    grid[axis] = dataset.shape[axis] == 0 ? 0 : (dataset.shape[axis] - 1) / dataset.chunk_shape[axis] + 1;
  }
  return grid;
}

// `lens::unknown` if it overflows.
inline std::uint64_t product(const lens::Shape& lengths, std::uint64_t factor = 1) {
  for (const std::uint64_t length : lengths) {
    if (__builtin_mul_overflow(factor, length, &factor)) factor = lens::unknown;
  }
  return factor;
}

struct Box {
  lens::Shape origin;
  lens::Shape extent;
};

// The part of the dataset that a chunk holds. Those at the edges reach beyond it.
inline Box box_of(const Dataset& dataset, const lens::Shape& grid, std::uint64_t cell) {
  Box box{lens::Shape(grid.size()), lens::Shape(grid.size())};
  for (std::size_t axis = grid.size(); axis-- > 0; cell /= grid[axis]) {
    box.origin[axis] = cell % grid[axis] * dataset.chunk_shape[axis];
    box.extent[axis] = std::min(dataset.chunk_shape[axis], dataset.shape[axis] - box.origin[axis]);
  }
  return box;
}

}  // namespace hdf5
