// Pairs the tensors of a checkpoint with those of its export, which renames, transposes, shares and folds them.
#pragma once

#include <functional>

#include "scope.hpp"

namespace lens::alignment {

// What the user's `rename` makes of a name on this side.
using Renamer = std::function<std::string(MappedSide& side, const std::string& name)>;

// As `match`, and nothing unless a side is an export. It reads the tensors whose names do not settle the matter.
std::optional<std::vector<Match>> match_export(const Session& session, MappedSide& base, MappedSide& other,
                                               const Renamer& rename);

}  // namespace lens::alignment
