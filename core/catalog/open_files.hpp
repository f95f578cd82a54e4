#pragma once

#include "catalog/storage.hpp"
#include "io/target.hpp"
#include "model/checkpoint.hpp"

namespace lens::core {

// Everything that reading needs. Members are closed in the reverse of this order.
struct OpenFiles {
  OpenFiles(const Transport& transport, FileTypes file_types) : targets(transport, file_types) {}

  Targets targets;
  std::vector<Owned> readers;  // the formats' own states, which their callbacks use
  std::vector<std::unique_ptr<Storage>> storages;
  bool is_archive = false;  // the inventory's paths lie inside the target, and not beside it
};

// The one with its first piece. Null for values that a format had to put together, such as a pickled list.
const FileSource* file_holding(const Tensor& tensor);

// Where an element is stored. The file is empty if there is none, and the offset unknown in compressed data.
struct Place {
  std::string_view file = {};
  std::uint64_t offset = unknown;
};

Place locate_element(const Tensor& tensor, std::uint64_t element);

}  // namespace lens::core
