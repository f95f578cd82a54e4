#pragma once

#include <memory>

#include "layout.hpp"

namespace lens::integer {

class BandCache;

// The layout must already have been checked against the shapes of the parts. Without a cache, transposed
// codes get one of their own.
WeightSpec::Decode decoder(const Layout& layout, const WeightSpec& weight, std::shared_ptr<BandCache> cache = nullptr);

}  // namespace lens::integer
