#pragma once

#include "formats/dcp/plan.hpp"

namespace dcp {

// Hands the tensors over to the catalog without reading an item. Those that are lost are listed in the plan's findings.
void add_tensors(Plan& plan, lens::Catalog& catalog);

}  // namespace dcp
