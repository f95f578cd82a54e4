// Finds quantized weights that lack a part, or have one that does not fit. Needs no config.
#pragma once

#include <span>
#include <unordered_map>

#include "faults.hpp"

namespace lens::quantization {

// What a declaration says about the parts of one weight.
struct Demands {
  PartSet needed = {};
  PartSet optional = {};
  std::string_view method = {};
};

using DemandsByWeight = std::unordered_map<const Weight*, Demands>;

void find_missing_parts(std::span<const Weight* const> weights, const DemandsByWeight& demands, Faults& faults);
void find_odd_parts(std::span<const Weight* const> weights, Faults& faults);

}  // namespace lens::quantization
