// Compares the decoded values with the base's.
#pragma once

#include "entry.hpp"
#include "lib/alignment/inputs.hpp"

namespace lens::quant {

using alignment::Inputs;

struct Measurement {
  Comparison comparison;      // not judged yet
  std::vector<Entry*> pairs;  // in its order
};

// Fills in the `result` of the entries that can be read, and `tied_to`.
Measurement measure(const Inputs& inputs, Outcome& outcome);

}  // namespace lens::quant
