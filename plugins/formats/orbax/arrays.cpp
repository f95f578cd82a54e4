#include "formats/orbax/arrays.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <lens/sdk/tensor.hpp>
#include <lens/text.hpp>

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
  Failure failure = {};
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

enum class Absence { fill_value, undecided, loss };

bool names_any(std::string_view name, std::string_view separators, std::string_view words) {
  const std::string lower = lens::lowered(name);
  for (std::size_t start = 0, end = 0; start < lower.size(); start = end + 1) {
    end = std::min(lower.find_first_of(separators, start), lower.size());
    if (lens::has_word(words, std::string_view(lower).substr(start, end - start))) return true;
  }
  return false;
}

// Could a healthy array have had zeros just there?
Absence judge_zeros(std::string_view name, const ZarrArray& array, bool is_whole) {
  const bool is_matrix = std::ranges::count_if(array.shape, [](std::uint64_t length) { return length > 1; }) > 1;
  const lens::Kind kind = lens::traits(array.type.dtype).kind;
  if (kind == lens::Kind::boolean) return Absence::fill_value;
  const bool is_float = kind == lens::Kind::floating || kind == lens::Kind::complex;
  if (!is_float && !is_matrix) return Absence::fill_value;
  const bool is_state =
      names_any(name, "./", "opt_state opt_states optimizer optimizer_state param_states mu nu trace cache");
  // Biases and moments start as zeros, and stay so where no gradient reaches. Scales may be stacked over the layers.
  if (!is_matrix || is_state || names_any(name, "./_", "bias scale mask"))
    return is_whole ? Absence::fill_value : Absence::undecided;
  if (!is_float && array.type.stored_bytes > 1) return Absence::undecided;
  const bool may_start_at_zero =
      names_any(name, "./_", "head classifier final out output lora adapter zero adaln modulation cls pos posembed");
  return is_whole && may_start_at_zero ? Absence::undecided : Absence::loss;
}

// What absent chunks mean in a save that does not promise to store all. `is_whole` if the array has none at all.
Absence judge_absence(std::string_view name, const ZarrArray& array, bool is_whole) {
  // Orbax never chooses one, so whoever did meant it to stand for chunks.
  if (!is_zero(array.fill_value)) return Absence::fill_value;
  const Absence absence = judge_zeros(name, array, is_whole);
  if (array.fill_value) return absence;
  // Without a fill value, as in Orbax's zarr 2, TensorStore stores chunks of zeros too. Only its first releases did
  // not.
  return absence == Absence::fill_value ? Absence::undecided : Absence::loss;
}

class Arrays {
 public:
  Arrays(const Store& store, const ArraySettings& settings, Reading& reading)
      : store_(store), settings_(settings), reading_(reading), catalog_(reading.catalog) {}

  void add(std::span<const WantedArray> wanted) {
    std::vector<Array> arrays;
    for (const WantedArray& one : wanted) arrays.push_back({&one});
    catalog_.for_each(arrays.size(), [&](std::size_t i) { read_metadata(arrays[i]); });
    find_cells(arrays);
    for (const Array& array : arrays) add_tensor(array);
  }

 private:
  [[nodiscard]] Fault absence(const std::string& key, std::string message, const char* kind, const char* advice) const {
    if (settings_.unfinished) return *settings_.unfinished;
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
    array.failure = attempt(store_.file_of({}), [&] {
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
    array.failure = attempt(value->source.name(), [&] {
      if (value->length > max_zarr_metadata_bytes) throw lens::unsupported("its metadata is above the limit of 1 MiB");
      const Json metadata = parse_object(value->source.read(value->offset, value->length), value->source.name());
      (array.wanted->is_zarr3 ? read_zarr3 : read_zarr2)(metadata, array.zarr);
      array.chunk_count = chunk_count(array.zarr);
    });
  }

  void find_cells(std::vector<Array>& arrays) {
    std::vector<std::pair<Array*, std::uint64_t>> jobs;
    for (Array& array : arrays) {
      if (array.failure) continue;
      if (array.chunk_count > max_chunks - reading_.chunk_count) {
        array.failure.unsupported = fmt::format("the checkpoint has more than the limit of {} chunks", max_chunks);
        continue;
      }
      reading_.chunk_count += array.chunk_count;
      array.cells.resize(cell_count(array.zarr));
      for (std::uint64_t number = 0; number < array.cells.size(); ++number) jobs.emplace_back(&array, number);
    }
    catalog_.for_each(jobs.size(), [&](std::size_t i) {
      const auto [array, number] = jobs[i];
      array->cells[number] = find_cell(store_, array->path(), array->zarr, number);
    });
  }

  void record(const Failure& failure, lens::TensorSpec& spec) {
    if (failure.fault) {
      reading_.faults.add(*failure.fault, spec.name);
      spec.state = LENS_TENSOR_LOST;
      spec.note.clear();
    } else if (failure && spec.state == LENS_TENSOR_STORED) {
      spec.state = LENS_TENSOR_UNDECODABLE;
      spec.note = failure.unsupported;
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
    record(array.failure, spec);
    const Absence meaning = absence_in(array, spec.name);
    for (const Cell& cell : array.cells) {
      record(cell.failure, spec);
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
        if (!chunk.storage) ++reading_.filled_chunk_count;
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
  Reading& reading_;
  lens::Catalog& catalog_;
};

}  // namespace

void add_arrays(const std::vector<WantedArray>& wanted, const Store& store, const ArraySettings& settings,
                Reading& reading) {
  Arrays arrays(store, settings, reading);
  for (std::size_t first = 0; first < wanted.size(); first += arrays_at_once) {
    arrays.add(std::span(wanted).subspan(first, std::min(arrays_at_once, wanted.size() - first)));
  }
}

}  // namespace orbax
