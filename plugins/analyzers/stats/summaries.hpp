// The statistics of the whole checkpoint, of each bucket and of each component.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <optional>

#include "tally.hpp"

namespace lens::stats {

// Nothing for a tensor that counts towards no summary.
std::optional<Group> group_of(const Tensor& tensor);

// Quantiles come from the tally, and the rest from the tensors' metrics, folded in the checkpoint's order.
struct SummaryMetric {
  std::uint32_t scope;  // LENS_SCOPE_...
  std::string group;
  std::string name;
  double value;
};

std::vector<SummaryMetric> summarize(const Tally& tally, const Checkpoint& checkpoint);

}  // namespace lens::stats
