// The members of an .npz: from its directory, or else by a walk from its start.
#pragma once

#include <optional>
#include <vector>

#include <lens/sdk/finding.hpp>

#include "lib/zip/zip.hpp"

namespace npy {

struct Members {
  std::vector<zip::Member> whole;
  std::vector<zip::Member> broken = {};  // only their local headers are there
  // Why the directory could not be used. It lacks only its tensors.
  std::optional<lens::Finding> damage = std::nullopt;
};

inline bool is_array(const zip::Member& member) { return member.name.ends_with(".npy"); }

Members read_members(const lens::Source& file);

}  // namespace npy
