// The steps from a plan to the catalog.
#pragma once

#include "formats/dcp/names.hpp"
#include "formats/dcp/plan.hpp"

namespace dcp {

// Opens the plan's files side by side, and finds the chunks that lie in safetensors blobs.
// Afterwards an item either has a fault or lies within an open file, where no other item does.
void open_data_files(Plan& plan, const Folder& folder, lens::Catalog& catalog);

// Hands the tensors over to the catalog without reading an item. Those that are lost are listed in the plan's findings.
void add_tensors(Plan& plan, lens::Catalog& catalog);

// Verifies the bytes items, catalogs the tensors inside them and shows the scalars that tell of progress.
// One that is not read is listed as an undecodable tensor, since it may hold some.
void add_objects(Plan& plan, const Folder& folder, lens::Catalog& catalog);

}  // namespace dcp
