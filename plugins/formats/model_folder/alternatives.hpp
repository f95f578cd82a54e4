// Finds an alternative that is not what its name promises: a copy of the weights that the loader takes.
#pragma once

#include "choice.hpp"
#include "folder.hpp"

namespace model_folder {

// For an index, those that it names, each once and sorted.
Names weight_files_of(const Folder& folder, const Candidate& candidate);

// Whether it is an index none of whose shards is there.
bool is_orphaned(const Folder& folder, const Candidate& candidate);

// Reports `competing-weights` if `other` is stale. Its damage is no finding, since nothing loads it.
void compare_with_alternative(const Folder& folder, const Candidate& taken, const Candidate& other);

}  // namespace model_folder
