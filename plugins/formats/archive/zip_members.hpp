#pragma once

#include "formats/archive/contents.hpp"

namespace archive {

void list_zip(const lens::Source& file, Contents& contents);

}  // namespace archive
