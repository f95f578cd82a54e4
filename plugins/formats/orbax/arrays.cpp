#include "formats/orbax/arrays.hpp"

#include <fmt/core.h>

#include "formats/orbax/absences.hpp"
#include "formats/orbax/chunks.hpp"

namespace orbax {
namespace {

constexpr std::uint64_t max_chunks = 1'000'000;
constexpr std::uint64_t max_zarr_metadata_bytes = 1 << 20;
// Bounds what is held beside the host's own catalog, and is still enough to hide a remote store's latency.
constexpr std::size_t arrays_at_once = 256;

struct Array {
  const WantedArray* wanted = nullptr;
  ZarrArray zarr = {};
  std::optional<lens::Source> metadata_file = {};
  Trouble trouble = {};
  std::uint64_t chunk_count = 0;
  std::vector<Cell> cells = {};

  [[nodiscard]] const std::string& path() const { return wanted->leaf.path; }
};

std::string box_of(const ZarrArray& array, const Chunk& chunk) {
  const lens::Shape extent = extent_of(array, chunk);
  std::string text;
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    text += fmt::format("{}{}:{}", axis == 0 ? "" : ", ", chunk.origin[axis], chunk.origin[axis] + extent[axis]);
  }
  return '[' + text + ']';
}

class Arrays {
 public:
  Arrays(const Store& store, const ArraySettings& settings, lens::Catalog& catalog, Faults& faults, ChunkTotals& totals)
      : store_(store), settings_(settings), catalog_(catalog), faults_(faults), totals_(totals) {}

  void add(std::span<const WantedArray> wanted) {
    std::vector<Array> arrays;
    for (const WantedArray& one : wanted) arrays.push_back({&one});
    catalog_.for_each(arrays.size(), [&](std::size_t i) { read_metadata(arrays[i]); });
    find_cells(arrays);
    for (const Array& array : arrays) add_tensor(array);
  }

 private:
  [[nodiscard]] Fault absence(const std::string& key, std::string message, const char* kind, const char* advice) const {
    if (settings_.unfinished != nullptr) return *settings_.unfinished;
    return Fault({.rule = lens::rule_id::missing_tensor,
                  .message = std::move(message),
                  .advice = advice,
                  .file = store_.file_of(key),
                  .key = kind},
                 settings_.prefix + kind);
  }

  void read_metadata(Array& array) const {
    const Leaf& leaf = array.wanted->leaf;
    const std::string key = leaf.path + std::string(array.wanted->is_zarr3 ? zarr3_suffix : zarr2_suffix);
    std::optional<Value> value;
    array.trouble = attempt(store_.file_of({}), [&] {
      if (leaf.is_aggregated)
        throw lens::unsupported("it lies in the msgpack file 'checkpoint', which lens does not read");
      value = store_.find(key);
      if (value) return;
      if (!leaf.is_array())
        throw lens::unsupported(fmt::format("it was saved by a custom handler, as '{}'", leaf.type));
      throw absence(key, fmt::format("{} lists an array, but its '{}' is absent", tree_file, key), "array",
                    "Copy the checkpoint again, dot files included. If the source lacks it too, go back one step.");
    });
    if (!value) return;
    array.metadata_file = value->source;
    array.trouble = attempt(value->source.name(), [&] {
      if (value->length > max_zarr_metadata_bytes) throw lens::unsupported("its metadata is above the limit of 1 MiB");
      const Json metadata = parse_object(value->source.read(value->offset, value->length), value->source.name());
      (array.wanted->is_zarr3 ? read_zarr3 : read_zarr2)(metadata, array.zarr);
      array.chunk_count = chunk_count(array.zarr);
    });
  }

  void find_cells(std::vector<Array>& arrays) {
    std::vector<std::pair<Array*, std::uint64_t>> jobs;
    for (Array& array : arrays) {
      if (array.trouble) continue;
      if (array.chunk_count > max_chunks - totals_.all) {
        array.trouble.unsupported = fmt::format("the checkpoint has more than the limit of {} chunks", max_chunks);
        continue;
      }
      totals_.all += array.chunk_count;
      array.cells.resize(cell_count(array.zarr));
      for (std::uint64_t number = 0; number < array.cells.size(); ++number) jobs.emplace_back(&array, number);
    }
    catalog_.for_each(jobs.size(), [&](std::size_t i) {
      const auto [array, number] = jobs[i];
      array->cells[number] = find_cell(store_, array->path(), array->zarr, number);
    });
  }

  void record(const Trouble& trouble, lens::TensorSpec& spec) {
    if (trouble.fault) {
      faults_.add(*trouble.fault, spec.name);
      spec.state = LENS_TENSOR_LOST;
      spec.note.clear();
    } else if (trouble && spec.state == LENS_TENSOR_STORED) {
      spec.state = LENS_TENSOR_UNDECODABLE;
      spec.note = trouble.unsupported;
    }
  }

  [[nodiscard]] Absence absence_in(const Array& array, const std::string& name) const {
    std::uint64_t stored = 0;
    std::uint64_t absent = 0;
    for (const Cell& cell : array.cells) {
      for (const Chunk& chunk : cell.chunks) ++(chunk.storage ? stored : absent);
    }
    if (absent == 0) return Absence::fill_value;
    return settings_.may_omit_chunks ? judge_absence(name, array.zarr, stored == 0) : Absence::loss;
  }

  void record_losses(const Array& array, lens::TensorSpec& spec) {
    record(array.trouble, spec);
    const Absence meaning = absence_in(array, spec.name);
    for (const Cell& cell : array.cells) {
      record(cell.trouble, spec);
      for (const Chunk& chunk : cell.chunks) {
        if (chunk.storage || meaning != Absence::loss) continue;
        const std::string message = fmt::format("the chunk {} of '{}' is absent", box_of(array.zarr, chunk), cell.key);
        record({std::make_shared<Fault>(
                   absence(cell.key, message, "chunk",
                           "Copy the checkpoint again. If the source lacks it too, a process never wrote its part."))},
               spec);
      }
    }
    if (meaning != Absence::undecided) return;
    record({nullptr, "chunks of it are absent, and this older save does not say whether they were zeros or are lost"},
           spec);
  }

  void add_pieces(const Array& array, const lens::Source& metadata_file, lens::TensorSpec& spec) {
    std::optional<lens::StorageId> fill;
    for (const Cell& cell : array.cells) {
      for (const Chunk& chunk : cell.chunks) {
        if (!chunk.storage && !fill) {
          const std::string element = fill_element(array.zarr.type, array.zarr.fill_value);
          fill = catalog_.add(lens::Storage{metadata_file.from_memory(element), 0, element.size()});
        }
        if (!chunk.storage) ++totals_.filled;
        spec.pieces.push_back(piece_of(array.zarr, chunk, chunk.storage ? catalog_.add(*chunk.storage) : *fill));
      }
    }
  }

  void add_tensor(const Array& array) {
    const ElementType& type = array.zarr.type;
    lens::TensorSpec spec{settings_.prefix + array.path(), type.dtype, array.zarr.shape, {}, type.name, type.encoding};
    record_losses(array, spec);
    if (const auto& file = array.metadata_file) {
      count_file(*file, catalog_);
      if (spec.state == LENS_TENSOR_STORED)
        record(attempt(file->name(), [&] { add_pieces(array, *file, spec); }), spec);
    }
    if (spec.state != LENS_TENSOR_STORED) spec.pieces.clear();
    catalog_.add(spec);
  }

  const Store& store_;
  const ArraySettings& settings_;
  lens::Catalog& catalog_;
  Faults& faults_;
  ChunkTotals& totals_;
};

}  // namespace

void add_arrays(const std::vector<WantedArray>& wanted, const Store& store, const ArraySettings& settings,
                lens::Catalog& catalog, Faults& faults, ChunkTotals& totals) {
  Arrays arrays(store, settings, catalog, faults, totals);
  for (std::size_t first = 0; first < wanted.size(); first += arrays_at_once) {
    arrays.add(std::span(wanted).subspan(first, std::min(arrays_at_once, wanted.size() - first)));
  }
}

}  // namespace orbax
