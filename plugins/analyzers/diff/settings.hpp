// The `diff:` section of a config, and the command's flags.
#pragma once

#include <lens/sdk/config.hpp>
#include <lens/sdk/session.hpp>

#include "common/alignment/mapping.hpp"
#include "entry.hpp"

namespace lens::diff {

struct Tolerance {
  std::vector<std::string> globs;
  std::optional<double> atol;
  std::optional<double> rtol;
};

struct Settings {
  difference::Request tolerance;
  std::vector<Tolerance> tolerances;
  std::set<Slip> allowed;
  alignment::Mapping mapping;

  // Numbers replace those read before, and lists add to them.
  void read(const ConfigNode& section);
  void read(const Options& flags);

  [[nodiscard]] difference::Request tolerance_of(const Session& session, std::string_view name) const;
};

}  // namespace lens::diff
