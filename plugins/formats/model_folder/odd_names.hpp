// Weights under a name that does not show it, such as "head.weights" or a file of a third party's format.
#pragma once

#include "shards.hpp"

namespace model_folder {

// Reads those of the files left that some format recognises. They never stand in for the model.
void add_odd_names(Folder& folder, const Place& place);

}  // namespace model_folder
