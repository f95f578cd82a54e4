#pragma once

#include "io/fetch_plan.hpp"
#include "scan/tensor_reader.hpp"

namespace lens::core {

// The ranges of remote files that reading these tensors in this order will ask for, and when. Storages own them.
std::vector<Need> remote_needs(const std::vector<Tensor>& tensors, const std::vector<std::size_t>& order,
                               const StorageScans& storages);

// Adds the ranges of local files that a stored tensor views, if it is read from `start` for `duration`.
void add_local_needs(const Tensor& tensor, double start, double duration, std::vector<Need>& needs);

}  // namespace lens::core
