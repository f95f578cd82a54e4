// Metadata in JSON. What is absent or of another type than expected is LENS_DAMAGED.
#pragma once

#include <string>
#include <vector>

#include <lens/sdk/format.hpp>

#include "lib/json_walk/json.hpp"

namespace orbax {

using json_walk::Json;

const Json& require(const Json& parent, std::string_view name);
const std::vector<Json>& list_in(const Json& parent, std::string_view name);
std::string text_in(const Json& parent, std::string_view name, const char* if_absent = nullptr);
bool flag_in(const Json& parent, std::string_view name, bool if_absent);
lens::Shape lengths_in(const Json& parent, std::string_view name);

// These throw a Fault that blames the file.
Json parse_object(std::string_view text, const std::string& file);
Json read_object(const lens::Source& file);
// Any value, of which nothing is kept.
void check_json(const lens::Source& file);

}  // namespace orbax
