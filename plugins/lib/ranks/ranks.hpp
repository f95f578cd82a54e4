// Joins the files that the ranks of a run wrote into one checkpoint. docs/formats/ranks.md has the layouts.
#pragma once

#include <string>

#include <lens/sdk/format.hpp>

namespace ranks {

// How a set of rank files joins the checkpoint.
struct Place {
  std::string prefix;
  bool is_side;
  bool has_model;  // another file is the model, so their weights are only for resuming
};

struct Found {
  bool model = false;
  bool state = false;

  void operator|=(const Found& other) {
    model |= other.model;
    state |= other.state;
  }
};

// Those in the folder itself, and Megatron's in its subfolders. They are in the inventory afterwards.
Found add_files(const lens::Folder& folder, lens::Catalog& catalog, const Place& place);

// Whether there are any, going by their names.
bool has_files(const lens::Folder& folder);

// The subfolder from which DeepSpeed would resume, given this folder. Empty if there is none.
std::string find_tag(const lens::Folder& folder, lens::Catalog& catalog);

}  // namespace ranks
