#include "lib/torch/names.hpp"

#include <fmt/core.h>

#include <unordered_map>

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr std::size_t max_total_name_bytes = 512 << 20;
// A vector that grows holds its items twice for a moment.
constexpr std::size_t bytes_beside_a_name = 2 * sizeof(Leaf);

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

std::string NameBudget::spend(std::string path) {
  spent_bytes_ += path.size() + bytes_beside_a_name;
  if (spent_bytes_ <= max_total_name_bytes) return path;
  throw lens::unsupported("the objects' names are above the limit of 512 MiB. Save the state dict on its own.");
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
