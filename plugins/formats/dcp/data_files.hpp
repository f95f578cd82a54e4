#pragma once

#include "formats/dcp/names.hpp"
#include "formats/dcp/plan.hpp"

namespace dcp {

// Opens the plan's files side by side, and finds the chunks that lie in safetensors blobs.
// Afterwards an item either has a fault or lies within an open file, where no other item does.
void open_data_files(Plan& plan, const Folder& folder, lens::Catalog& catalog);

}  // namespace dcp
