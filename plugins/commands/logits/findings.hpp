#pragma once

#include <lens/sdk/finding.hpp>

#include "outcome.hpp"

namespace lens::logits {

// Of an outcome with a summary. configs/commands/logits.yaml gives their severities and advice.
std::vector<Finding> findings_of(const Outcome& outcome);

}  // namespace lens::logits
