// Metadata as a tree of bounded size. What is absent or of another type than expected is LENS_DAMAGED.
#pragma once

#include <string>
#include <vector>

#include <lens/sdk/format.hpp>

#include "common/json_walk/json_walk.hpp"

namespace orbax {

struct Json {
  json_walk::Type type = json_walk::Type::null;
  std::string key = {};
  std::string spelling = {};  // a string's content, or a boolean or a number as it was written
  std::uint64_t natural = 0;
  std::vector<Json> members = {};

  [[nodiscard]] bool is_null() const { return type == json_walk::Type::null; }
  [[nodiscard]] bool is_text() const { return type == json_walk::Type::string; }
  [[nodiscard]] bool is_object() const { return type == json_walk::Type::object; }

  // Null if it is absent.
  [[nodiscard]] const Json& operator[](std::string_view name) const;
  [[nodiscard]] const Json& require(std::string_view name) const;
  [[nodiscard]] const std::vector<Json>& list(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name, const char* if_absent = nullptr) const;
  [[nodiscard]] bool flag(std::string_view name, bool if_absent) const;
  [[nodiscard]] lens::Shape naturals(std::string_view name) const;
};

// One object. Throws a Fault that blames `file`.
Json parse_object(std::string text, const std::string& file);
Json read_object(const lens::Source& file);

}  // namespace orbax
