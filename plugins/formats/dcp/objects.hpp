#pragma once

#include "formats/dcp/plan.hpp"

namespace dcp {

// Verifies the bytes items, catalogs the tensors inside them and shows the scalars that tell of progress.
// One that is not read is listed as an undecodable tensor, since it may hold some.
void add_objects(Plan& plan, lens::Catalog& catalog);

}  // namespace dcp
