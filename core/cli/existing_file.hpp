// What lies at the path of an output.
#pragma once

#include <lens/sdk/file_type.hpp>

#include "support/basics.hpp"

namespace lens::core {

enum class Existing { nothing, report, table, other_table, baseline, manifest, foreign };

// By its first bytes. An empty file and a stream are `nothing`, and what lens did not write is `foreign`.
Existing existing_at(const std::string& path);

// Whether a loader would take a new file of this name for a part of a checkpoint.
bool has_a_loaders_name(const std::string& path, FileTypes types);
bool lies_with_a_checkpoint(const std::string& path, FileTypes types);

// For regular files, through any links.
bool is_same_file(const std::string& a, const std::string& b);

}  // namespace lens::core
