#pragma once

#include <string_view>

#include "subject.hpp"

namespace lens::buckets {

enum class Bucket { kernel, bias, norm_scale, norm_shift, embedding, adapter, buffer, quant_scale, optimizer, other };

std::string_view name_of(Bucket bucket);
Bucket bucket_of(const Subject& subject);

bool is_mask(const Subject& subject);
// A best score so far or an observed bound, which starts at infinity.
bool is_sentinel(const Subject& subject);
// A projection inside a norm, which computes adaLN's scale and shift.
bool is_modulation(const Subject& subject);
// A running mean or variance, or its counter.
bool is_statistic(const Subject& subject);

}  // namespace lens::buckets
