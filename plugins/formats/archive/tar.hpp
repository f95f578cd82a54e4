// POSIX and GNU tar, read by byte range.
#pragma once

#include "formats/archive/contents.hpp"

namespace archive {

// `is_cut_known`: the stream around it has a finding already, so that its early end needs none.
void list_tar(const lens::Source& tar, Contents& contents, bool is_cut_known);

}  // namespace archive
