// Turns the objects of a pickle into the tensors of a catalog.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/pickle/document.hpp"
#include "common/torch/walk.hpp"
#include "formats/pth/storages.hpp"

namespace pth {

struct Pickle {
  const pickle::Document& document;
  const pickle::Node& root;
  lens::Source source;
};

// Adds every tensor, and an undecodable one for each storage that none of them uses.
// Returns the names of those whose storage is absent. They are added as lost, and the caller's finding says why.
std::vector<std::string> add_tensors(const Pickle& pickle, Storages& storages, lens::Catalog& catalog,
                                     std::string_view prefix = {});

// The same for leaves that the caller has found, in a pickle that has no storages beside it.
std::vector<std::string> add_leaves(const Pickle& pickle, std::vector<torch::Leaf> leaves, lens::Catalog& catalog);

// Adds `unsafe-pickle` if there is cause, and returns whether there was.
bool check_imports(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog);

// Calls `load`, and adds `unsafe-pickle` if there is cause. Python runs a pickle as it reads it, so that is done even
// if `load` fails.
void load_checking_imports(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog,
                           const std::function<void()>& load);

}  // namespace pth
