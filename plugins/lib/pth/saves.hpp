// Whether a saved object is a model, a side file that belongs beside one, or a save that has lost its model.
#pragma once

#include <span>

#include <lens/sdk/format.hpp>

#include "lib/pickle/node.hpp"
#include "lib/pth/contents.hpp"

namespace pth {

// Marks a side file, and reports `no-tensors` where only training state is left. `leaves` are all that may be weights.
// For a pickle that was read to its end.
void judge_save(const Pickle& pickle, std::span<const torch::Leaf> leaves, lens::Catalog& catalog);

// Adds a few of the scalars nearest to the root, such as the epoch and the step.
void add_metadata(const pickle::Node& root, lens::Catalog& catalog);

}  // namespace pth
