// The steps from two checkpoints to findings.
#pragma once

#include <lens/sdk/finding.hpp>
#include <lens/sdk/session.hpp>

#include "entry.hpp"
#include "lib/alignment/inputs.hpp"
#include "settings.hpp"

namespace lens::diff {

// Opens, aligns, reads, explains and judges.
Outcome compare(const Session& session, const Settings& settings);

// Joins each removed tensor with an added one of the same dtype, shape and content, if there is one.
void join_renamed(std::vector<Entry>& entries);

using alignment::Inputs;

// Rereads the changed tensors that may have a simple cause, and the reshaped ones that a transposition would fit, and
// gives them the explanation that holds for every element.
void explain(const Inputs& inputs, Outcome& outcome);

// One for each pair of configs that differ in more than bookkeeping.
std::vector<ConfigDifference> compare_configs(const Inputs& inputs, const ConfigKeys& keys);

// One for each cause of a difference that is not allowed, with all of its tensors.
std::vector<Finding> findings_of(const Outcome& outcome);

}  // namespace lens::diff
