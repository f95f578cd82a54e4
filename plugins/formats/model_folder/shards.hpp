// Adds the files of one checkpoint to the catalog. `prefix` goes before each tensor's name.
#pragma once

#include "documents.hpp"
#include "folder.hpp"

namespace model_folder {

// The files that an index names, each once and sorted.
Names shards_of(const Index& index);

// Checks the index against its shards, both ways. Returns the files that it has accounted for.
Names add_indexed(Folder& folder, const std::string& index_name, const Index& index, const std::string& prefix);

// Numbered shards that have no index.
void add_numbered(const Folder& folder, const Names& files, const std::string& prefix);

void add_single(const Folder& folder, const std::string& file, const std::string& prefix);

}  // namespace model_folder
