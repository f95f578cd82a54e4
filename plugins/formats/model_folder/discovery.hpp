#pragma once

#include "folder.hpp"

namespace model_folder {

// See `lens_format.find_checkpoints`.
Names checkpoints_in(const lens::Folder& folder);

}  // namespace model_folder
