// From metrics and proven damage to the findings of a report.
#pragma once

#include <deque>

#include "catalog/checkpoint.hpp"
#include "rules/condition.hpp"

namespace lens::core {

class Judge {
 public:
  // Compiles every rule, so that a mistake in the config shows before any weight is read.
  Judge(const Config& config, const AnalyzerSet& analyzers, const Registry& registry);

  // Leaves the checkpoint's findings complete, filtered, located and sorted, the most severe first.
  void judge(Checkpoint& checkpoint);

 private:
  const Config& config_;
  std::deque<Condition> conditions_;
};

}  // namespace lens::core
