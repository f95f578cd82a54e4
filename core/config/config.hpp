// A rule config, with everything that it extends merged in.
#pragma once

#include <optional>

#include "config/baseline.hpp"
#include "config/yaml.hpp"
#include "model/finding.hpp"
#include "plugins/detectors.hpp"
#include "support/glob.hpp"
#include "support/settings.hpp"

namespace lens::core {

// Every list that is not empty must have a value that fits.
struct Match {
  std::vector<Glob> names;
  std::vector<std::string> buckets;
  std::vector<std::string> components;
  std::vector<std::string> dtypes;
  std::vector<std::string> tags;
  Origin origin;
};

struct Param {
  std::string name;
  double value;
};

struct Definition {
  std::string name;
  Text expression;
};

struct Remark {
  Text when;
  Text text;
};

struct Override {
  std::vector<Match> match;
  std::vector<Param> params;
  std::optional<Severity> severity;
  std::optional<bool> enabled;
};

struct Rule {
  std::string id;
  Origin origin;
  bool enabled = true;
  bool reported = false;  // a plugin or the host proves it, so it has no `when`
  bool group = false;
  bool is_users = false;  // the user wrote its `when` or its `match`, so it has to judge something
  bool optional = false;
  bool means_loss = false;  // its findings say that a file could not be read whole
  Severity severity = Severity::error;
  std::vector<Match> match = {};  // any of them; none for every tensor
  std::vector<Match> except = {};
  std::vector<Param> params = {};
  std::vector<Definition> definitions = {};
  std::optional<Text> when = {};
  std::optional<Text> message = {};
  std::vector<Remark> remarks = {};
  std::optional<Text> at = {};
  std::optional<Text> size = {};
  std::vector<Text> unless = {};
  std::vector<std::string> commands = {};  // none for every command
  std::vector<Override> overrides = {};
  std::string summary = {};
  std::string explanation = {};
  std::string false_alarms = {};
  std::string advice = {};
};

struct Ignore {
  std::vector<Text> rules;
  std::vector<Glob> names;  // none for every finding of these rules
};

struct BucketOverride {
  std::vector<Glob> names;
  std::optional<std::string> bucket;
  std::optional<std::string> component;
  std::optional<std::string> tags;
  std::vector<std::string> formats = {};  // empty for any
  Origin origin = {};
};

struct Requirement {
  Glob glob;
  Origin origin;
};

struct AnalyzerChoice {
  const AnalyzerOffer* offer;
  SettingValues options;
};

struct Config {
  std::vector<std::string> files;  // that it was read from
  std::vector<std::string> inputs;
  FailOn fail_on = FailOn::error;
  std::shared_ptr<const Detectors> detectors;  // which some of `analyzers` point to
  std::vector<AnalyzerChoice> analyzers;
  std::vector<AnalyzerChoice> pair_analyzers;
  std::vector<BucketOverride> buckets;
  std::vector<Rule> rules;
  std::vector<Ignore> ignore;
  std::vector<Requirement> required;
  std::vector<std::string> commands_without_models;  // whose inputs `require` is not about
  Baseline baseline;
  std::vector<Section> sections;  // those of extended configs first

  [[nodiscard]] const Rule* find_rule(std::string_view id) const;
  [[nodiscard]] Rule* find_rule(std::string_view id);
  [[nodiscard]] std::vector<std::string> rule_ids() const { return texts_of(rules, &Rule::id); }
};

inline constexpr std::string_view default_config = "lens:recommended";

// `name` is a path, or "lens:" and the name of a bundled config.
Config load_config(const std::string& name, Registry& registry);

AnalyzerChoice with_default_options(const AnalyzerOffer& offer);

// Adds the analyzer, and the rules that it brings, unless it is there already. Those that it needs follow it.
AnalyzerChoice& enable_analyzer(Config& config, const AnalyzerOffer& offer, Registry& registry);

}  // namespace lens::core
