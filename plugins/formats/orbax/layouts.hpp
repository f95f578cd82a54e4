// Which save a folder stands for: a step holds items, and a run holds steps.
#pragma once

#include <lens/sdk/format.hpp>

#include "formats/orbax/names.hpp"

namespace orbax {

bool holds_checkpoint(const Folder& folder);

// An item, all items of a step, or those of a run's latest finished step.
void add_checkpoint(const Folder& folder, lens::Catalog& catalog);

}  // namespace orbax
