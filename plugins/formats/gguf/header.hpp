// Everything in a GGUF file before its data.
#pragma once

#include <lens/sdk/format.hpp>
#include <optional>
#include <string>
#include <vector>

#include "lib/file_names/waiting_formats.hpp"

namespace lens::gguf {

inline constexpr std::string_view magic = file_names::gguf.signature;
// In a file, and in all the shards of a model.
inline constexpr std::uint64_t max_tensors = 250'000;

struct TableEntry {
  std::string name;
  Shape shape;  // row-major
  std::uint32_t type_id = 0;
  std::uint64_t offset_bytes = 0;  // from the start of the data
  std::uint64_t place_bytes = 0;   // of this entry in the file
  std::uint64_t length_bytes = 0;  // of this entry
};

// What a shard says about its model.
struct Split {
  std::optional<std::uint64_t> index;  // from 0
  std::optional<std::uint64_t> count;
  std::optional<std::uint64_t> tensor_count;
};

struct Header {
  std::vector<std::pair<std::string, std::string>> metadata;  // with values in JSON
  std::vector<std::string> declared;                          // the members of the document
  Split split;
  bool has_vocabulary = false;
  std::vector<TableEntry> entries;
  std::uint64_t alignment = 32;
  std::uint64_t data_offset = 0;
  std::optional<Finding> fault;  // if there is one, the rest is only what came before it

  [[nodiscard]] std::uint64_t padded(std::uint64_t bytes) const {
    return checked_add(bytes, alignment - 1) & ~(alignment - 1);
  }
};

// Throws LENS_UNSUPPORTED for another version or byte order, and past a limit.
Header read_header(const Source& source);

// Gives the keys to analyzers. `is_whole`: no shard of the model is absent or foreign.
void add_document(const Source& source, const Header& header, bool is_whole, Catalog& catalog);

}  // namespace lens::gguf
