// What each tensor is for, and whether this run reads it.
#pragma once

#include "config/config.hpp"
#include "model/checkpoint.hpp"

namespace lens::core {

enum class OptimizerState { checked, counted, skipped };

struct Selection {
  std::vector<Glob> include;
  std::vector<Glob> exclude;
  OptimizerState optimizer = OptimizerState::checked;

  [[nodiscard]] bool covers(std::string_view name, std::string_view bucket) const {
    return (bucket != lens::bucket::optimizer || optimizer != OptimizerState::skipped) &&
           (include.empty() || any_matches(include, name)) && !any_matches(exclude, name);
  }
};

// The config's `buckets` come before the classifier plugins.
void classify(Checkpoint& checkpoint, const Registry& registry, const std::vector<BucketOverride>& overrides,
              unsigned workers = 1);

void select(Checkpoint& checkpoint, const Selection& selection, unsigned workers = 1);

// For a run that reads just what `select` chose. Throws if there are tensors and none is selected, since that run
// would pass without reading anything.
void settle_selection(Checkpoint& checkpoint, const Selection& selection, unsigned workers = 1);

}  // namespace lens::core
