#pragma once

#include "lib/json_walk/json_walk.hpp"

namespace hdf5 {

// Why Python would refuse the text. Nothing for one that is only beyond lens's limits: no config holds a weight.
inline std::optional<json_walk::SyntaxError> python_json_error(std::string_view text) {
  struct Ignore final : json_walk::Visitor {
    void visit(const json_walk::Value& /*value*/) override {}
  } ignore;
  const auto error = json_walk::walk(text, ignore, json_walk::Dialect::python);
  return error && error->is_limit ? std::nullopt : error;
}

}  // namespace hdf5
