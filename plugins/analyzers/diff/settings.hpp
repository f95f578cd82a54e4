// The `diff:` section of a config, and the command's flags.
#pragma once

#include <lens/sdk/config.hpp>
#include <lens/sdk/session.hpp>

#include "entry.hpp"
#include "pattern.hpp"
#include "transform.hpp"

namespace lens::diff {

struct Rename {
  Pattern from;
  std::string to;
};

struct Tolerance {
  std::vector<std::string> globs;
  std::optional<double> atol;
  std::optional<double> rtol;
};

struct Settings {
  difference::Request tolerance;
  std::vector<Tolerance> tolerances;
  std::set<Slip> allowed;
  std::vector<Rename> renames;
  std::vector<Transform> transforms;

  // Numbers replace those read before, and lists add to them.
  void read(const ConfigNode& section);
  void read(const Options& flags);

  [[nodiscard]] std::string renamed(std::string_view name) const;
  [[nodiscard]] difference::Request tolerance_of(const Session& session, std::string_view name) const;
};

}  // namespace lens::diff
