// What a tensor's type should cost it, and whether its error is noise.
#pragma once

#include "entry.hpp"

namespace lens::quant {

// The SQNR of rounding the base's values to the nearest in the other's type. Undefined if that type promises nothing.
std::optional<double> expected_sqnr_db(const Operand& other, const pair_stats::Result& result);

// The share of the squared error that one factor explains, or one constant. Rounding leaves both near 0.
double factor_share(const pair_stats::Sums& sums);
double offset_share(const pair_stats::Sums& sums);

}  // namespace lens::quant
