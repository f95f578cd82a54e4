// Adds the files of one set of weights to the catalog.
#pragma once

#include "choice.hpp"
#include "documents.hpp"
#include "folder.hpp"

namespace model_folder {

// How a set of weights joins the checkpoint.
struct Place {
  std::string prefix = {};  // goes before each tensor's name
  bool is_side = false;
  bool has_hub_loader = false;  // transformers or diffusers will read its index
};

// What its files turned out to be.
enum class Content { nothing, side_file, weights };  // a damaged file counts as weights

// Checks the index against its shards, both ways.
Content add_indexed(Folder& folder, const std::string& index_name, const Index& index, const Place& place);

Content add_candidate(Folder& folder, const Candidate& candidate, const Place& place);

Content adopt(lens::Catalog& catalog, const lens::Part& part, const Place& place);

lens::Finding broken_link(const Folder& folder, const std::string& file);

}  // namespace model_folder
