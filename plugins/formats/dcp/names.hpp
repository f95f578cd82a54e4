// The names of a save's files.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <lens/sdk/folder.hpp>

namespace dcp {

using lens::Folder;

inline constexpr std::string_view metadata_name = ".metadata";
inline constexpr std::string_view unfinished_metadata_name = ".metadata.tmp";
inline constexpr std::string_view data_suffix = ".distcp";

// The whole of `digits`, if it is a number of at most nine of them.
std::optional<std::uint32_t> parse_number(std::string_view digits);

// The rank in "__3.metadata", with that suffix, or in "__3_0.distcp".
std::optional<std::uint32_t> rank_of(std::string_view name, std::string_view suffix);

}  // namespace dcp
