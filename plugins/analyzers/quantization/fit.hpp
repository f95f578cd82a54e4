#pragma once

#include "declaration.hpp"
#include "faults.hpp"

namespace lens::quantization {

// How a weight of a known layout contradicts the method, the bits or the group size. Absent parts are not judged.
std::optional<Fault> misfit(const Weight& weight, const Settings& settings);

// Such as "a.scales is F16 [2, 64]".
std::string description_of(const Member& tensor);

}  // namespace lens::quantization
