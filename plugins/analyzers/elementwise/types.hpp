// The requests and results that this analyzer shares with the commands.
#pragma once

#include "lib/pair_stats/pair_stats.hpp"

namespace lens::elementwise {

using pair_stats::analyzer_id;
using pair_stats::decode_request;
using pair_stats::Hash;
using pair_stats::Hints;
using pair_stats::Mismatch;
using pair_stats::Request;
using pair_stats::Result;
using pair_stats::Rotary;
using pair_stats::Side;
using pair_stats::Sums;
using pair_stats::Value;
using pair_stats::Wide;

}  // namespace lens::elementwise
