// Which metadata a folder has, and what it means when some is absent.
#pragma once

#include "formats/dcp/names.hpp"
#include "formats/dcp/plan.hpp"

namespace dcp {

// Whether the folder has metadata or data files. Asks for at most two names where it cannot be listed.
bool holds_save(const Folder& folder);

// From `.metadata`, or else from each rank's, or else from what an unfinished save left.
Plan read_save(const Folder& folder, lens::Catalog& catalog);

// Enters the metadata and the data files in the inventory, also those that the plan does not use.
void enter_files(const Plan& plan, const Folder& folder, lens::Catalog& catalog);

}  // namespace dcp
