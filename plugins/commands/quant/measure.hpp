// Compares the decoded values with the base's.
#pragma once

#include <lens/sdk/session.hpp>

#include "entry.hpp"

namespace lens::quant {

struct Inputs {
  const Session& session;
  const Input& base;
  const Input& other;
};

struct Measurement {
  Comparison comparison;      // not judged yet
  std::vector<Entry*> pairs;  // in its order
};

// Fills in the `result` of the entries that can be read, and `tied_to`.
Measurement measure(const Inputs& inputs, Outcome& outcome);

}  // namespace lens::quant
