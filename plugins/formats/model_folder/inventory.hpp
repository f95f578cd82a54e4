// Takes the inventory of a folder and all below it, and reads the parts. docs/formats/folders.md states the rules.
#pragma once

#include "folder.hpp"

namespace model_folder {

void add_folder(Folder folder);

}  // namespace model_folder
