#include <charconv>
#include <cmath>

#include "config/yaml.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

std::string described(const Node& node) {
  switch (node.kind) {
    case Node::Kind::null: return "nothing";
    case Node::Kind::list: return "a list";
    case Node::Kind::map: return "a mapping";
    default: return fmt::format("'{}'", node.scalar.substr(0, 80));
  }
}

Error expected(const Node& node, std::string_view what, std::string_view remedy = "") {
  const std::string subject = node.key.empty() ? "the config" : fmt::format("'{}'", node.key);
  // yaml-cpp places a missing value at whatever comes next.
  const Origin origin = node.kind == Node::Kind::null && node.key_line > 0 ? node.key_origin() : node.origin;
  return origin.error(fmt::format("{} needs {}, and has {}.{}", subject, what, described(node), remedy));
}

std::vector<std::string> owned(std::span<const std::string_view> texts) { return {texts.begin(), texts.end()}; }

}  // namespace

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

const std::string& Node::text() const {
  if (kind != Kind::scalar) throw expected(*this, "text", kind == Kind::null ? "" : " Put it in quotes.");
  return scalar;
}

double Node::number() const {
  const std::optional<double> value = kind == Kind::scalar ? parse_number(scalar) : std::nullopt;
  if (!value) throw expected(*this, "a number", " Write it like 0.5, 200 or 1e-8.");
  return *value;
}

bool Node::boolean() const {
  const std::string word = lowered(scalar);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  throw expected(*this, "true or false");
}

std::size_t Node::choice(std::span<const std::string_view> choices) const {
  const auto found = std::ranges::find(choices, scalar);
  if (kind != Kind::scalar) throw expected(*this, "one of " + joined(owned(choices), ", "));
  if (found == choices.end())
    throw error(fmt::format("unknown {} '{}'.{}", key, scalar, suggestion(scalar, owned(choices))));
  return static_cast<std::size_t>(found - choices.begin());
}

std::span<const Node> Node::items() const {
  if (kind == Kind::list || kind == Kind::null) return children;
  return {this, 1};
}

std::span<const Node> Node::entries() const {
  if (kind != Kind::map && kind != Kind::null) {
    throw expected(*this, "a mapping", " Write `key: value`, with a space after the colon.");
  }
  return children;
}

void Node::allow_keys(const std::vector<std::string>& keys) const {
  for (const Node& entry : entries()) {
    if (contains(keys, entry.key)) continue;
    throw entry.key_origin().error(fmt::format("unknown key '{}'.{}", entry.key, suggestion(entry.key, keys)));
  }
}

const Node* Node::find(std::string_view name) const {
  for (const Node& entry : entries()) {
    if (entry.key == name) return &entry;
  }
  return nullptr;
}

const Node& Node::require(std::string_view name) const {
  if (const Node* entry = find(name)) return *entry;
  throw error(fmt::format("an entry of '{}' needs the key '{}'. Add it.", key, name));
}

void Node::set_rule(const std::string& id) {
  origin.rule = id;
  for (Node& child : children) child.set_rule(id);
}

}  // namespace lens::core
