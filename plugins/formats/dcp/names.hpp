// The names of a save's files.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "lib/file_names/file_names.hpp"

namespace dcp {

using file_names::parse_number;
using lens::Folder;

inline constexpr std::string_view metadata_name = ".metadata";
inline constexpr std::string_view unfinished_metadata_name = ".metadata.tmp";
inline constexpr std::string_view data_suffix = ".distcp";

// The rank in "__3.metadata", with that suffix, or in "__3_0.distcp".
inline std::optional<std::uint32_t> rank_of(std::string_view name, std::string_view suffix) {
  if (!name.starts_with("__") || !name.ends_with(suffix)) return std::nullopt;
  name = name.substr(2, name.size() - 2 - suffix.size());
  return parse_number(suffix == data_suffix ? name.substr(0, name.find('_')) : name);
}

}  // namespace dcp
