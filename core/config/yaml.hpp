// Strict YAML with typed readers. Only yaml.cpp touches yaml-cpp.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "config/origin.hpp"

namespace lens::core {

// Aliases and merge keys are already expanded. Every reader throws an error that gives the place and what was expected.
struct Node {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  Origin origin = {};
  std::string scalar = {};
  std::vector<Node> children = {};
  std::string key = {};  // in its parent map; items of a list inherit the list's
  int key_line = 0;
  int key_column = 0;

  [[nodiscard]] Error error(std::string_view message) const { return origin.error(message); }
  [[nodiscard]] Origin key_origin() const { return {origin.file, key_line, key_column, origin.rule}; }

  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] Text located_text() const { return {text(), origin}; }
  [[nodiscard]] double number() const;
  [[nodiscard]] bool boolean() const;
  // The position of its value among the choices.
  [[nodiscard]] std::size_t choice(std::span<const std::string_view> choices) const;

  // One value stands for a list of one, and nothing for an empty list.
  [[nodiscard]] std::span<const Node> items() const;
  [[nodiscard]] std::span<const Node> entries() const;

  void allow_keys(const std::vector<std::string>& keys) const;
  [[nodiscard]] const Node* find(std::string_view name) const;
  [[nodiscard]] const Node& require(std::string_view name) const;

  // Makes errors in this subtree name the rule.
  void set_rule(const std::string& id);
};

// The top-level entries that belong to plugins. Those of bundled configs are large, and are not copied.
using Section = std::shared_ptr<const Node>;

Node parse_yaml(std::string_view text, const std::string& file);

// Decimal only, whatever the locale.
std::optional<double> parse_number(std::string_view text);

}  // namespace lens::core
