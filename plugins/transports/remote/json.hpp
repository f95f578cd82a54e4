// Reading the JSON of a service, where a field that is missing or of another type must not be a crash.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace lens::remote {

using Json = nlohmann::json;

// A text that is no JSON gives a value without fields.
inline Json parse_json(const std::string& text) { return Json::parse(text, nullptr, false); }

inline const Json& field(const Json& object, const char* name) {
  static const Json none;
  const auto found = object.find(name);
  return found == object.end() ? none : *found;
}

inline std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }
inline std::string text_of(const Json& object, const char* name) { return text_of(field(object, name)); }

}  // namespace lens::remote
