#pragma once

#include <lens/sdk/config.hpp>
#include <memory>
#include <string>
#include <string_view>

namespace re2 {
class RE2;
}

namespace lens::alignment {

// A regular expression from a config. It may match anywhere in a name.
class Pattern {
 public:
  explicit Pattern(const ConfigNode& node);

  // Reads text in which `\1` stands for a group, and checks that there is such a group.
  [[nodiscard]] std::string read_replacement(const ConfigNode& node) const;

  [[nodiscard]] bool matches(const std::string& name) const;
  [[nodiscard]] std::string replace(std::string name, const std::string& replacement) const;

 private:
  std::shared_ptr<const re2::RE2> expression_;
};

// An entry with just `from` and `to`.
struct Rewrite {
  static Rewrite read(const ConfigNode& entry);

  Pattern from;
  std::string to;
};

}  // namespace lens::alignment
