// Finds the files of a folder whose store cannot list it, by asking for the names that writers use.
#pragma once

#include "folder.hpp"

namespace model_folder {

// Asks side by side for the files by which other formats know their folders. Their probes would ask one by one.
void ask_for_markers(const Folder& folder);

void guess_files(Folder& folder);

// For a folder that its model declares to hold no weights, such as a pipeline's tokenizer.
void guess_companions(Folder& folder);

}  // namespace model_folder
