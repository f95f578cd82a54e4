// The four labels that each tensor gets. The others depend on its bucket.
#pragma once

#include <string>

#include <lens/vocabulary/tags.hpp>

#include "subject.hpp"

namespace lens::buckets {

struct Role {
  // Such as `model.layers.*.mlp.fc1.weight kernel float[512,128]`.
  std::string text;
  std::uint64_t layer = unknown;
  std::size_t layer_at = SIZE_MAX;  // where the name has that number
  bool spans_stages = false;
};

std::string_view bucket_of(const Subject& subject);
Role role_of(const Subject& subject, std::string_view bucket);
// `everywhere` has the senses of all names in the checkpoint.
std::string_view component_of(const Subject& subject, std::string_view bucket, bool in_layer, Senses everywhere);
// Words separated by spaces.
std::string tags_of(const Subject& subject, std::string_view bucket, Senses everywhere);

bool is_mask(const Subject& subject);
// A best score so far or an observed bound, which starts at infinity.
bool is_sentinel(const Subject& subject);
// A projection inside a norm, which computes adaLN's scale and shift.
bool is_modulation(const Subject& subject);
// A running mean or variance, or its counter.
bool is_statistic(const Subject& subject);

bool is_optimizer_state(const Subject& subject);

// Whether optimizer state averages or sums squares or magnitudes, and so cannot be negative.
bool is_second_moment(const Subject& subject);

}  // namespace lens::buckets
