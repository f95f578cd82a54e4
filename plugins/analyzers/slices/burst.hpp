// A flat parameter holds many layers at scales of their own, so a value is large only beside its neighbours.
#pragma once

#include <optional>

#include "lines.hpp"

namespace lens::slices {

struct Burst {
  std::uint64_t begin;
  std::uint64_t end;
  double magnitude;  // the mean within it
  double around;
};

// Appends those of one block. One that comes within 192 values of either end of the block is not seen.
void find_bursts(const Block& block, std::vector<Burst>& bursts);

}  // namespace lens::slices
