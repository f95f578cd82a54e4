// The scalars that tell how far training has come. Only numbers under well-known names, so never a secret.
#pragma once

#include <string>
#include <vector>

#include <lens/sdk/format.hpp>

#include "lib/pickle/node.hpp"

namespace dcp {

struct Fact {
  std::string key;
  std::string json;
};

// The object itself, or the entries of a dict that was saved whole, as Megatron's common state is.
std::vector<Fact> facts_of(const std::string& name, const pickle::Node& object);

// Adds the few that are least deeply nested. Learning rates, one per parameter group, come last.
void add_facts(std::vector<Fact> facts, lens::Catalog& catalog);

}  // namespace dcp
