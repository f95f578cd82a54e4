#pragma once

#include <string>

#include "bucket.hpp"

namespace lens::buckets {

// Words separated by spaces. `everywhere` has the senses of all names in the checkpoint.
std::string tags_of(const Subject& subject, Bucket bucket, Senses everywhere);

}  // namespace lens::buckets
