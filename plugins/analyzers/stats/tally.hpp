// The histograms of many tensors, pooled. They hold only whole counts, so the order of pooling cannot matter.
#pragma once

#include <compare>
#include <map>
#include <string>
#include <string_view>

#include "histogram.hpp"

namespace lens::stats {

// Tensors that count towards the same summaries.
struct Group {
  std::string bucket;
  std::string component;
  bool in_global = false;

  std::strong_ordering operator<=>(const Group&) const = default;
};

using Tally = std::map<Group, Histogram>;

std::string serialize(const Tally& groups);
void add_serialized(Tally& groups, std::string_view bytes);

}  // namespace lens::stats
