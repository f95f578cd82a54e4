#pragma once

#include <lens/sdk/format.hpp>

#include "lib/pickle/node.hpp"

namespace pth {

// Adds a few of the scalars nearest to the root, such as the epoch and the step.
void add_metadata(const pickle::Node& root, lens::Catalog& catalog);

}  // namespace pth
