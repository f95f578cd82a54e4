// The part of a Result that comes from subtracting elements: sums, counts, NaN and mismatches.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "elements.hpp"

namespace lens::elementwise {

struct Distances {
  Result result;
  Wide worst_distance = 0;  // of `result.worst`

  // `have_same_bits` allows a shortcut.
  void add(const Block& base, const Block& other, const Request& request, bool have_same_bits);
  void append(const Distances& next);
};

}  // namespace lens::elementwise
