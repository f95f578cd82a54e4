#pragma once

#include <lens/sdk/format.hpp>

namespace flax {

// A tensor for each array, named by the keys that lead to it.
void describe_tree(const lens::Source& file, lens::Catalog& catalog);

}  // namespace flax
