// What the keys of a model's config mean for a comparison: the `diff: keys:` section.
#pragma once

#include <lens/sdk/config.hpp>
#include <string>
#include <vector>

#include "lib/alignment/pattern.hpp"

namespace lens::diff {

struct ConfigKeys {
  using Globs = std::vector<std::string>;

  // What leaving out such a key can stand for.
  struct Default {
    Globs match;
    std::vector<std::string> values;  // see `spelled`
  };

  Globs ignore;
  Globs keep;
  Globs derived;
  Globs unordered;
  std::vector<alignment::Rewrite> moves;
  std::vector<Default> defaults;

  // Adds to the lists.
  void read(const ConfigNode& section);
};

// One spelling for 10000 and 1e4, and for an epsilon and its nearest float32.
std::string spelled(double number);

}  // namespace lens::diff
