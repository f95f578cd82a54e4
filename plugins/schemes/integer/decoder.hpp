#pragma once

#include "layout.hpp"

namespace lens::integer {

// The layout must already have been checked against the shapes of the parts. `name` is for errors.
WeightSpec::Decode decoder(const Layout& layout, std::string name);

}  // namespace lens::integer
