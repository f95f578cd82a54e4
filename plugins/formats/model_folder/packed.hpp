// Archives in a folder that hold weights. No loader of a folder unpacks them, so each is a checkpoint of its own.
#pragma once

#include <lens/sdk/folder.hpp>

namespace model_folder {

// "model.pt" for "model.pt.gz". Empty for a file that is no compressed file of weights.
std::string_view unpacked_weights(std::string_view file, lens::FileTypes types);

// A ZIP archive is known by its directory, and counts if that is lost. Any other would have to be read to its end, so
// it is known by its name.
bool is_packed_checkpoint(const lens::Folder& folder, const std::string& file);

}  // namespace model_folder
