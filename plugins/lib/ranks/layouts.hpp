// One function for each way to write rank files. Each finds nothing in a folder that has no such files.
#pragma once

#include "lib/ranks/rank_set.hpp"

namespace ranks {

bool has_zero_files(const lens::Folder& folder);
Found add_zero(const lens::Folder& folder, lens::Catalog& catalog, const Place& place);

bool has_megatron_files(const lens::Folder& folder);
Found add_megatron(const lens::Folder& folder, lens::Catalog& catalog, const Place& place);

// consolidated.00.pth
Found add_meta(const lens::Folder& folder, lens::Catalog& catalog, const Place& place);

// Any files that differ only in the number after "rank".
bool has_numbered_files(const lens::Folder& folder);
Found add_numbered(const lens::Folder& folder, lens::Catalog& catalog, const Place& place);

}  // namespace ranks
