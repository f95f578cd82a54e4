#pragma once

#include <lens/sdk/session.hpp>

#include "entry.hpp"

namespace lens::diff {

struct Inputs {
  const Session& session;
  const Input& base;
  const Input& other;
};

// Rereads the changed tensors that may have a simple cause, and the reshaped ones that a transposition would fit, and
// gives them the explanation that holds for every element.
void explain(const Inputs& inputs, Outcome& outcome);

}  // namespace lens::diff
