#pragma once

#include <memory>

#include "support/basics.hpp"

namespace lens::core {

// A pattern for tensor names: `*` stays within a dot-separated segment, and `**` crosses segments or matches none.
class Glob {
 public:
  explicit Glob(std::string pattern);

  [[nodiscard]] bool matches(std::string_view name) const;
  [[nodiscard]] const std::string& pattern() const { return pattern_; }

 private:
  struct Matcher;

  std::string pattern_;
  std::shared_ptr<Matcher> matcher_;
};

inline bool any_matches(const std::vector<Glob>& globs, std::string_view name) {
  return std::ranges::any_of(globs, [&](const Glob& glob) { return glob.matches(name); });
}

}  // namespace lens::core
