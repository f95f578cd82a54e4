// The pickled `Metadata` of torch 2.0 and later.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/dcp/plan.hpp"

namespace dcp {

// Whether a file's first bytes name the class.
bool begins_like_metadata(std::string_view head);

// Damage is reported in the plan, which then promises nothing and has a `cause_of_gaps`.
Plan read_metadata(const lens::Source& source);

// Joins what several ranks wrote. A chunk that more than one of them saved is kept once.
Plan merge(std::vector<Plan> ranks);

// A `not-a-checkpoint` finding, if the file is a pointer that a clone without Git LFS left.
std::optional<lens::Finding> find_lfs_pointer(const lens::Source& source);

// An `unsafe-pickle` finding, unless there are no such imports.
std::optional<lens::Finding> unsafe_finding(const std::vector<std::string>& imports, std::string_view subject,
                                            const std::string& file);

}  // namespace dcp
