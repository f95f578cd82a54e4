#pragma once

#include "subject.hpp"

namespace lens::buckets {

bool is_optimizer_state(const Subject& subject);

// Whether optimizer state averages or sums squares or magnitudes, and so cannot be negative.
bool is_second_moment(const Subject& subject);

}  // namespace lens::buckets
