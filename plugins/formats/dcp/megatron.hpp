// What Megatron-Core's `torch_dist` adds to an ordinary checkpoint.
#pragma once

#include "formats/dcp/names.hpp"
#include "formats/dcp/plan.hpp"

namespace dcp::megatron {

inline constexpr std::string_view tracker_name = "latest_checkpointed_iteration.txt";

// The subfolder that a run's tracker file names. Nothing if Megatron would refuse the file.
std::optional<std::string> named_iteration(const lens::Source& tracker);

bool is_iteration(std::string_view name);

// Whether Megatron wrote the save. If so, reports what is wrong with its metadata.json.
bool check_config(const Plan& plan, const Folder& folder, lens::Catalog& catalog);

// Adds common.pt to the plan, unless the common state is one of its objects already.
void add_common_state(Plan& plan, const Folder& folder);

// Tells the host the SHA-256 of each file that integrity.json lists, if there is one.
void add_digests(const Folder& folder, lens::Catalog& catalog);

// Makes one tensor of each layer and expert of a stacked one, and closes the padding in flat optimizer buffers.
void unstack(Plan& plan);

}  // namespace dcp::megatron
