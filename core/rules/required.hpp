// The tensors that a config lists under `require`.
#pragma once

#include "config/config.hpp"
#include "model/checkpoint.hpp"

namespace lens::core {

// Adds one finding for the globs that match neither a tensor nor one of `other_names`, unless a finding explains that.
void report_required(const Config& config, std::span<const std::string> other_names, Checkpoint& checkpoint);

}  // namespace lens::core
