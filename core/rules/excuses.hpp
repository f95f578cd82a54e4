// Findings that are not shown: those that `ignore` or the baseline accepts, and those that another one explains.
#pragma once

#include "config/config.hpp"
#include "model/checkpoint.hpp"

namespace lens::core {

// One of a finding's tensors, or with null a finding that has none.
bool is_ignored(const Config& config, const Finding& finding, const std::string* tensor);

// Returns how many findings are gone altogether.
std::size_t drop_ignored(const Config& config, std::vector<Finding>& findings);

// One cause, one finding. `known` findings count as causes too. A cause keeps what it hides, so that a baseline can
// tell that from what is new.
void drop_consequences(const Config& config, Checkpoint& checkpoint, const std::vector<Finding>& known);

}  // namespace lens::core
