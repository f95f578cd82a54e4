// The parts of a model that hold no tensors: configs, tokenizers and a trainer's record.
#pragma once

#include "documents.hpp"
#include "folder.hpp"

namespace model_folder {

bool is_companion(std::string_view file);

// Reads these files and enters them as parts. Damage is reported, and what they say is returned as one document.
Document add_companions(const Folder& folder, const Names& files);

}  // namespace model_folder
