// Where the DTensors and ShardedTensors of one rank lie in the whole tensors. See `lens::document_name::shards`.
#pragma once

#include <string>

#include "lib/pickle/node.hpp"

namespace torch {

// The members of the JSON object, without its braces.
std::string shards(const pickle::Node& root);

}  // namespace torch
