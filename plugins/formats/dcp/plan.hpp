// What a checkpoint's metadata promises, whichever writer it came from.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include <lens/sdk/format.hpp>

#include "lib/torch/dtypes.hpp"

namespace dcp {

enum class Coding : std::uint8_t {
  archive,       // as torch.save writes it
  zstd_archive,  // the same, compressed
  raw,           // row-major values in a safetensors blob
  unknown,       // through a transform that is not known
};

// Where a chunk or an object is stored.
struct Item {
  std::uint32_t file = 0;  // in `Plan::files`
  Coding coding = Coding::archive;
  std::uint64_t offset_bytes = 0;
  std::uint64_t length_bytes = 0;
  lens::Finding* fault = nullptr;  // why it cannot be read. `file` is then not to be used.

  [[nodiscard]] std::uint64_t end() const { return offset_bytes + length_bytes; }
};

// A box of a tensor. Never empty.
struct Chunk {
  lens::Shape origin;
  lens::Shape extent;
  Item item;
};

struct Tensor {
  lens::TensorSpec spec;                     // without pieces
  const torch::ElementType* type = nullptr;  // null unless torch's metadata names a known one
  std::vector<Chunk> chunks = {};
};

// A Python value that is not a tensor, though it may hold some. Torch calls it a bytes item.
struct Object {
  std::string name;
  Item item;
  std::string unread_reason = {};
  bool is_repeat = false;  // an earlier rank saved one of this name
};

struct DataFile {
  std::string path;
  std::uint64_t needed_bytes = 0;
  std::optional<lens::Source> source = std::nullopt;
  lens::Finding* fault = nullptr;  // why none of it can be read
  lens::Finding* cut = nullptr;    // its `truncated` finding
};

struct Plan {
  std::vector<DataFile> files;
  std::vector<Tensor> tensors;
  std::vector<Object> objects;
  // Each gathers the tensors that it costs as they are catalogued.
  std::deque<lens::Finding> findings;
  // What explains a tensor that its chunks do not cover. Without one, the host reports the gap.
  lens::Finding* cause_of_gaps = nullptr;

  lens::Finding* report(lens::Finding finding) { return &findings.emplace_back(std::move(finding)); }

  // For metadata that cannot be read.
  static Plan lost_to(lens::Finding cause) {
    Plan plan;
    plan.cause_of_gaps = plan.report(std::move(cause));
    return plan;
  }
};

// Frees a source's decoder, whose window is large, at the end of the scope. It comes back if the source is read on.
struct ScopedDecoder {
  lens::Source source;
  ~ScopedDecoder() { source.rest(); }
};

}  // namespace dcp
