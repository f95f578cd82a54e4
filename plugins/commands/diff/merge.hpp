// `--adapter`: holds the other checkpoint against the base plus a LoRA adapter.
#pragma once

#include "merge_plan.hpp"

namespace lens::diff {

// Replays each recipe, and gives its entry the result and the reason for a mismatch. The entries have been compared
// with their bases as they are.
void check_merge(const alignment::Inputs& inputs, const Input& adapter, const std::string& adapter_address,
                 const MergePlan& plan, Outcome& outcome);

// Comes last. Changes where the adapter has no tensor show another base, or rounding that all tensors went through.
void explain_by_the_rest(const alignment::Inputs& inputs, Outcome& outcome);

}  // namespace lens::diff
