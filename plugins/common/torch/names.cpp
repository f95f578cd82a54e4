#include "common/torch/names.hpp"

#include <fmt/core.h>

#include <unordered_map>

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

std::string plain_label(const Node& key) {
  if (key.is(Kind::boolean)) return key.is_true() ? "True" : "False";
  if (const auto integer = key.integer()) return std::to_string(*integer);
  if (const auto number = key.number()) return fmt::format("{}", *number);
  if (key.is(Kind::none)) return "None";
  return std::string(key.is(Kind::text) || key.is(Kind::bytes) ? key.text() : key.name());
}

}  // namespace

std::string label(const Node& key, std::size_t position) {
  std::string text = plain_label(key);
  if (key.is(Kind::tuple) && key.items().size() <= LENS_MAX_RANK) {
    for (const Node* part : key.items()) text.append(text.empty() ? "" : ".").append(plain_label(*part));
  }
  return text.empty() && !key.is_loaded() ? std::to_string(position) : text;
}

void disambiguate(std::vector<Leaf>& leaves) {
  std::unordered_map<std::string_view, std::size_t> counts(leaves.size());
  std::vector<Leaf*> repeated;
  for (Leaf& leaf : leaves) {
    if (leaf.role != Role::bookkeeping && !counts.emplace(leaf.name, 1).second) repeated.push_back(&leaf);
  }
  for (Leaf* leaf : repeated) {
    std::size_t& count = counts.at(leaf->name);
    const std::string taken = leaf->name;
    do leaf->name = fmt::format("{}#{}", taken, ++count);
    while (!counts.emplace(leaf->name, 1).second);
  }
}

}  // namespace torch
