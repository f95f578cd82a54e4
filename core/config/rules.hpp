// The `rules` section of a config.
#pragma once

#include "config/config.hpp"
#include "config/yaml.hpp"

namespace lens::core {

// Merges the section by id over the rules that the config already has.
void read_rules(const Node& section, Config& config);

// The `explains` section, which adds each cause to the `unless` of the rules that it lists.
void read_explains(const Node& section, Config& config);

// What can only be checked once everything is merged: that ids refer to rules, and `unless` has no cycle.
void check_rule_references(const Config& config);

// A misspelt tag would match nothing, on any checkpoint.
void check_tags(const Config& config, const Registry& registry);

// Those of `match`, `except` and `overrides`.
std::vector<const Match*> matches_of(const Rule& rule);

std::vector<Glob> read_globs(const Node& node);
std::vector<std::string> read_texts(const Node& node);

// For a flag on the command line, which also outranks the rule's overrides.
void set_param(Config& config, std::string_view rule_id, std::string_view name, double value);

// A flag of the command line that sets a rule's `threshold`. The rules of the default config declare them.
struct ThresholdFlag {
  std::string name;
  std::string rule;
  std::string share_of;  // if the threshold is a share, so that it cannot be above 1
};

std::vector<ThresholdFlag> threshold_flags();

}  // namespace lens::core
