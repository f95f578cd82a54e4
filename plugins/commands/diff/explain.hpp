#pragma once

#include "entry.hpp"
#include "lib/alignment/inputs.hpp"

namespace lens::diff {

using alignment::Inputs;

// Rereads the changed tensors that may have a simple cause, and the reshaped ones that a transposition would fit, and
// gives them the explanation that holds for every element.
void explain(const Inputs& inputs, Outcome& outcome);

}  // namespace lens::diff
