// What the sums of the first pass say about a changed tensor. They only choose what is worth a second reading.
#pragma once

#include "entry.hpp"

namespace lens::diff {

// The entry has a result.
bool looks_offset(const Entry& entry);
bool looks_scaled(const Entry& entry);
bool looks_rearranged(const Entry& entry);

}  // namespace lens::diff
