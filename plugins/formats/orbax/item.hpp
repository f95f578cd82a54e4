// An item: the folder of one saved tree.
#pragma once

#include "formats/orbax/arrays.hpp"

namespace orbax {

// What the items of one checkpoint share while they are read.
struct Reading {
  lens::Catalog& catalog;
  Faults faults = {};
  ChunkTotals chunks = {};
  std::optional<Fault> unfinished = {};
};

// Damaged or not.
bool is_item(const Folder& folder);

bool has_step_file(const Folder& folder);

void add_item(const Folder& folder, const std::string& prefix, Reading& reading);

}  // namespace orbax
