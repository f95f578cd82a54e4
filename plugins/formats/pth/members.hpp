// The members of a torch.save archive: from its directory, or else by a walk from its start.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lens/sdk/finding.hpp>

#include "lib/zip/zip.hpp"

namespace pth {

struct Members {
  std::vector<zip::Member> list;
  // Why the directory could not be used. It lacks only its tensors.
  std::optional<lens::Finding> damage = std::nullopt;
};

// LENS_UNSUPPORTED for several archives in a row.
Members read_members(const lens::Source& source);

// The folder that holds everything, with its slash. Nothing if no member is one of torch's.
std::optional<std::string> find_top_folder(const std::vector<zip::Member>& members);

}  // namespace pth
