// The names of Orbax's own files.
#pragma once

#include <string_view>

#include <lens/sdk/folder.hpp>

namespace orbax {

using lens::Folder;

inline constexpr std::string_view tree_file = "_METADATA";
inline constexpr std::string_view step_file = "_CHECKPOINT_METADATA";
inline constexpr std::string_view commit_file = "commit_success.txt";
// Releases before 2024 put the tree's structure, and small arrays, into this msgpack file.
inline constexpr std::string_view aggregate_file = "checkpoint";
inline constexpr std::string_view sharding_file = "_sharding";
inline constexpr std::string_view manifest_file = "manifest.ocdbt";
inline constexpr std::string_view process_prefix = "ocdbt.process_";

}  // namespace orbax
