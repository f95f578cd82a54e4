// Equal content pairs any two names. This finds the pairs whose new name belongs to another tensor.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "lib/alignment/views.hpp"

namespace lens::diff {

struct Renaming {
  std::string from;
  std::string to;
  alignment::Shape shape;
};

// Positions in `renamings`. Only tensors of one shape can change places and still load.
std::set<std::size_t> find_swaps(const std::vector<Renaming>& renamings);

}  // namespace lens::diff
