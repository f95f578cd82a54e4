// The JSON of a header, read by the rules of the reference reader. Sizes and offsets are judged in header.cpp.
#pragma once

#include <optional>

#include "header.hpp"
#include "lib/json_walk/json_walk.hpp"

namespace safetensors {

struct ParsedHeader {
  std::vector<Entry> entries;  // each name once; those with a wrong field are lost
  std::map<std::string, std::string> metadata;
  std::string fault;                // the first value that is not what the format asks for
  std::vector<std::string> faulty;  // the entries that have such a value
  std::optional<json_walk::SyntaxError> syntax_error;
  bool is_closed = false;  // the root object came to its end
};

ParsedHeader parse_header(std::string_view json);

}  // namespace safetensors
