#pragma once

#include <cstdint>
#include <string>

#include "bucket.hpp"

namespace lens::buckets {

struct Role {
  // Such as `model.layers.*.mlp.fc1.weight kernel float[512,128]`.
  std::string text;
  std::uint64_t layer = unknown;
  bool spans_stages = false;
};

Role role_of(const Subject& subject, Bucket bucket);

}  // namespace lens::buckets
