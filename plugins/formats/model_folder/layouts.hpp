// The ways in which a folder holds a checkpoint: a model, a pipeline of models, or a Hub cache of either.
#pragma once

#include "folder.hpp"

namespace model_folder {

void add_folder(Folder folder);
void add_pipeline(const Folder& folder, const lens::Source& model_index);

// Facts from the config beside the weights.
void add_architecture(const Folder& folder);

}  // namespace model_folder
