// A list of modules in a config. Each loader reads such a list by rules of its own, so a match has three answers.
#pragma once

#include <re2/re2.h>

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>

namespace lens::quantization {

enum class Match {
  no,     // by the rules of any loader
  maybe,  // by those of some, or under another name for the module
  yes
};

// How the method's own loader reads an entry.
enum class Syntax {
  transformers,  // a regular expression for the module or a parent of it, or the end of its name
  prefixed,      // its name, or a regular expression for the start of it after "re:"
  wildcards,     // its name, with `*` for anything
  regex          // a regular expression for the start of its name
};

// What matching may still cost for one config, in steps of a regular expression at worst.
struct Budget {
  std::int64_t steps = 4'000'000'000;
  bool was_short = false;  // or an expression could not be used
};

// Without the segments that loaders add and drop, such as "model" and "language_model".
std::string bare_name(std::string_view module);

class ModuleList {
 public:
  void add(std::string_view entry, Syntax syntax);
  // Call it once, after the last `add`.
  void compile();

  [[nodiscard]] bool empty() const { return is_empty_; }
  [[nodiscard]] Match match(std::string_view module, Budget& budget) const;
  // The entries that are plain names and have a number in them, as bare names.
  [[nodiscard]] const std::set<std::string, std::less<>>& numbered() const { return numbered_; }

 private:
  [[nodiscard]] bool has_name_of(std::string_view module) const;
  [[nodiscard]] bool has_stretch_of(std::string_view bare) const;

  std::set<std::string, std::less<>> names_, relatives_, numbered_;
  std::string sure_text_, loose_text_;
  std::shared_ptr<const RE2> sure_, loose_;
  bool is_empty_ = true;
  bool is_unreadable_ = false;
};

}  // namespace lens::quantization
