// The scalars that tell how far training has come. Only numbers under well-known names, so never a secret.
#pragma once

#include <string>
#include <vector>

#include <lens/sdk/format.hpp>

#include "lib/pickle/node.hpp"

namespace dcp {

struct Scalar {
  std::string key;
  std::string json;
};

// The object itself, or the entries of a dict that was saved whole, as Megatron's common state is.
std::vector<Scalar> progress_in(const std::string& name, const pickle::Node& object);

// Adds the few that are least deeply nested. Learning rates, one per parameter group, come last.
void add_progress(std::vector<Scalar> scalars, lens::Catalog& catalog);

}  // namespace dcp
