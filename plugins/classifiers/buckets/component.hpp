#pragma once

#include <string_view>

#include "bucket.hpp"

namespace lens::buckets {

// `everywhere` has the senses of all names in the checkpoint.
std::string_view component_of(const Subject& subject, Bucket bucket, bool in_layer, Senses everywhere);

}  // namespace lens::buckets
