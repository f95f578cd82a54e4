#pragma once

#include "support/basics.hpp"

namespace lens::core {

// Where something was written in a config.
struct Origin {
  std::string file;
  int line = 1;
  int column = 1;
  std::string rule = {};

  [[nodiscard]] bool is_bundled() const { return file.starts_with("lens:"); }

  [[nodiscard]] bool is_users() const { return !is_bundled() && !file.starts_with("plugin "); }

  [[nodiscard]] Error error(std::string_view message) const {
    return usage_error(fmt::format("{}:{}:{}: {}{}", file, line, column,
                                   rule.empty() ? "" : fmt::format("rule '{}': ", rule), message));
  }
};

struct Text {
  std::string value;
  Origin origin;
};

}  // namespace lens::core
