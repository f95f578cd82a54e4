// Turns the objects of a pickle into the tensors of a catalog.
#pragma once

#include <string>
#include <vector>

#include "lib/pickle/document.hpp"
#include "lib/pth/storages.hpp"
#include "lib/torch/walk.hpp"

namespace pth {

struct Pickle {
  const pickle::Document& document;
  const pickle::Node& root;
  lens::Source source;
};

// Adds every tensor, and an undecodable one for each storage that none of them uses.
// Without a prefix, the root is the whole save, and is judged as one.
// Returns the names of those whose storage is absent. They are added as lost, and the caller's finding says why.
std::vector<std::string> add_tensors(const Pickle& pickle, Storages& storages, lens::Catalog& catalog,
                                     std::string_view prefix = {});

// The same for leaves that the caller has found. Removes those that turn out to hold no weights.
std::vector<std::string> add_leaves(const Pickle& pickle, std::vector<torch::Leaf>& leaves, Storages& storages,
                                    lens::Catalog& catalog);

}  // namespace pth
