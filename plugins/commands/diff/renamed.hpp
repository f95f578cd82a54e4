#pragma once

#include "entry.hpp"

namespace lens::diff {

// Joins each removed tensor with an added one of the same dtype, shape and content, if there is one.
void join_renamed(std::vector<Entry>& entries);

}  // namespace lens::diff
