// Whether one tensor is another in a different dtype.
#pragma once

#include <lens/sdk/analyzer.hpp>

namespace lens::elementwise {

// Whether each element of `to` is that of `from`, rounded to nearest-even. An integer must keep its value.
bool is_rounded(const Block& from, const Block& to);

}  // namespace lens::elementwise
