// What formats declare about their files. <lens/abi/file_type.h> has the contracts.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "error.hpp"

namespace lens {

// See `lens_file_type`.
struct FileType {
  std::uint32_t kind = 0;
  const char* names = "";
  std::string_view signature = {};
  std::uint32_t signature_offset_bytes = 0;
  const char* description = "";

  [[nodiscard]] bool has_name(std::string_view file_name) const {
    for (std::string_view rest = names; !rest.empty();) {
      const std::string_view glob = rest.substr(0, rest.find(' '));
      // A folder may hold very many files, and the last character rules out most globs.
      const bool may_match =
          !glob.empty() && (file_name.ends_with(glob.back()) || std::strchr("*?]", glob.back()) != nullptr);
      if (may_match && ::fnmatch(std::string(glob).c_str(), std::string(file_name).c_str(), 0) == 0) return true;
      rest.remove_prefix(std::min(glob.size() + 1, rest.size()));
    }
    return false;
  }

  [[nodiscard]] bool has_signature_in(std::string_view head) const {
    return !signature.empty() &&
           head.substr(std::min<std::size_t>(signature_offset_bytes, head.size())).starts_with(signature);
  }
};

// A cheap handle on the declarations of all formats. `kinds` are LENS_TYPE_..., joined by `|`.
class FileTypes {
 public:
  FileTypes() = default;
  explicit FileTypes(std::span<const lens_file_type* const> types) : types_(types) {}

  [[nodiscard]] std::span<const lens_file_type* const> get() const { return types_; }

  template <class Predicate>
  [[nodiscard]] std::optional<FileType> find(Predicate matches) const {
    for (const lens_file_type* plain : types_) {
      const FileType type{plain->kind, plain->names, view(plain->signature), plain->signature_offset_bytes,
                          plain->description};
      if (matches(type)) return type;
    }
    return std::nullopt;
  }

  [[nodiscard]] bool is(std::string_view file_name, std::uint32_t kinds) const {
    return find([&](const FileType& type) { return (type.kind & kinds) != 0 && type.has_name(file_name); }).has_value();
  }

  // The names without wildcards, which can be asked for where a folder cannot be listed.
  [[nodiscard]] std::vector<std::string> exact_names(std::uint32_t kinds) const {
    std::vector<std::string> names;
    for (const lens_file_type* type : types_) {
      std::istringstream globs((type->kind & kinds) != 0 ? type->names : "");
      for (std::string glob; globs >> glob;) {
        if (glob.find_first_of("*?[") == std::string::npos) names.push_back(glob);
      }
    }
    return names;
  }

 private:
  std::span<const lens_file_type* const> types_;
};

}  // namespace lens
