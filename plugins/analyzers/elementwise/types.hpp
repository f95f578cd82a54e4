// The requests and results that this analyzer shares with the commands.
#pragma once

#include "lib/pair_stats/float_format.hpp"
#include "lib/pair_stats/pair_stats.hpp"

namespace lens::elementwise {

using namespace pair_stats;

}  // namespace lens::elementwise
