#include <charconv>
#include <map>
#include <mutex>

#include "config/bundled.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

// A number ends with a space, and a text follows its length.
std::size_t take_number(std::string_view& rest) {
  std::size_t number = 0;
  rest.remove_prefix(std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr - rest.data() + 1);
  return number;
}

void take_node(std::string_view& rest, const std::string& file, Node& node) {
  node.kind = static_cast<Node::Kind>(take_number(rest));
  node.origin.file = file;
  for (int* place : {&node.origin.line, &node.origin.column, &node.key_line, &node.key_column})
    *place = static_cast<int>(take_number(rest));
  for (std::string* text : {&node.origin.rule, &node.key, &node.scalar}) {
    const std::size_t length = take_number(rest);
    *text = rest.substr(0, length);
    rest.remove_prefix(length);
  }
  node.children.resize(take_number(rest));
  for (Node& child : node.children) take_node(rest, file, child);
}

}  // namespace

std::string flattened(const Node& root) {
  std::string text = fmt::format("{} {} {} {} {} ", static_cast<int>(root.kind), root.origin.line, root.origin.column,
                                 root.key_line, root.key_column);
  for (const std::string* part : {&root.origin.rule, &root.key, &root.scalar})
    text += fmt::format("{} {}", part->size(), *part);
  text += fmt::format("{} ", root.children.size());
  for (const Node& child : root.children) text += flattened(child);
  return text;
}

const Node& bundled_document(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, Node> documents;
  const std::lock_guard lock(mutex);
  if (const auto known = documents.find(name); known != documents.end()) return known->second;
  const std::span<const BundledConfig> configs = bundled_configs();
  const auto config = std::ranges::find(configs, name, &BundledConfig::name);
  if (config == configs.end()) {
    throw usage_error(fmt::format("there is no bundled config '{}'.{}", name,
                                  suggestion(name, texts_of(configs, &BundledConfig::name))));
  }
  Node root;
  std::string_view rest = config->nodes;
  take_node(rest, name, root);
  return documents[name] = std::move(root);
}

}  // namespace lens::core
