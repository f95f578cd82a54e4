// A model's config as a table of settings, under names that do not depend on the version that wrote it.
#pragma once

#include <lens/sdk/session.hpp>
#include <map>
#include <optional>

#include "config_keys.hpp"

namespace lens::diff {

struct Setting {
  std::string path;   // as it is written
  std::string value;  // equal values have one spelling
  std::string shown;  // safe to print
  bool is_null = false;
  bool is_object = false;
  bool is_path = false;  // of a file, or an address
};

struct FlatConfig {
  using Table = std::map<std::string, Setting>;

  Table by_name;
  Table overridden;  // by path: those whose name a moved key has taken

  // Nothing if it has too many keys.
  static std::optional<FlatConfig> read(std::string_view json, const ConfigKeys& keys, const Session& session);
};

bool fits_any(const ConfigKeys::Globs& globs, std::string_view path, const Session& session);

// Whether the key itself is bookkeeping.
bool is_ignored(const ConfigKeys& keys, std::string_view path, const Session& session);

// With "..." in place of each key that is no plain word.
std::string shown_path(std::string_view path);

}  // namespace lens::diff
