// The `diff:` section of a config, and the command's flags.
#pragma once

#include <lens/sdk/config.hpp>
#include <lens/sdk/session.hpp>

#include "config_keys.hpp"
#include "entry.hpp"
#include "lib/adapters/base.hpp"
#include "lib/alignment/mapping.hpp"

namespace lens::diff {

struct GlobTolerance {
  std::vector<ConfigNode> nodes;  // of the globs
  std::vector<std::string> globs;
  ToleranceChange change;
};

struct Settings {
  Tolerance tolerance;
  std::vector<GlobTolerance> tolerances;
  std::set<Cause> allowed;
  alignment::Mapping mapping;
  ConfigKeys keys;
  std::optional<std::string> adapter;  // an address
  double adapter_scale = 1;
  std::vector<adapter::Rename> module_renames;

  // Numbers replace those read before, and lists add to them.
  void read(const ConfigNode& section);
  void read(const Options& flags);

  [[nodiscard]] Tolerance tolerance_of(const Session& session, std::string_view name) const;

  // One that would have been stricter is a gate that judged nothing, and makes the exit code 2.
  void report_dead_globs(const Session& session, const alignment::MappedSide& base) const;
};

}  // namespace lens::diff
