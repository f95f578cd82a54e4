// Finds a module that every layer has lost, by the modules that it comes with.
#pragma once

#include <fmt/core.h>

#include <lens/text.hpp>

#include "model.hpp"
#include "report.hpp"

namespace lens::layout {
namespace companions {

// By the rest of their names, such as ".mlp.up_proj.weight".
using Weights = std::map<std::string, const Member*>;

// `name` is that of a module, or of a weight.
inline const Member* find(const Weights& weights, const std::string& name) {
  if (const auto exact = weights.find('.' + name); exact != weights.end()) return exact->second;
  const std::string module = '.' + name + '.';
  const auto next = weights.lower_bound(module);
  return next != weights.end() && next->first.starts_with(module) ? next->second : nullptr;
}

// Those that have no role, and that no row names.
inline Weights unlisted(const Table& table, const Stack& stack, Weights weights) {
  std::unordered_set<const Member*> listed;
  for (const Use& use : stack.uses) listed.insert(use.tensor);
  std::erase_if(weights, [&](const auto& entry) {
    const auto is_it = [&](const std::string& name) { return (entry.first + '.').starts_with('.' + name + '.'); };
    const auto names_it = [&](const Companions& row) { return std::ranges::any_of(row.names, is_it); };
    return listed.contains(entry.second) || std::ranges::any_of(table.companions, names_it);
  });
  return weights;
}

// A weight in the same parent may be the module under another name.
inline bool has_neighbour(const Weights& weights, const std::string& name) {
  const std::string parent = '.' + name.substr(0, name.rfind('.') + 1);
  return std::ranges::any_of(weights, [&](const auto& entry) {
    return entry.first.starts_with(parent) && std::ranges::count(entry.first.substr(parent.size()), '.') <= 1;
  });
}

}  // namespace companions

// Passes over layers in which `report` has a loss already.
inline void find_lost_companions(const Table& table, const Model& model, const Stack& stack, Report& report) {
  const auto is_in_layers = [&](const std::string& name) { return name.starts_with(stack.list->stem); };
  if (!stack.has_layers() || std::ranges::any_of(report.tensors, is_in_layers)) return;
  companions::Weights all;
  for (const auto& [number, item] : stack.list->items) all.insert(item.weights.begin(), item.weights.end());
  const companions::Weights unlisted = companions::unlisted(table, stack, all);
  std::set<std::string_view> reported;
  for (const Companions& row : table.companions) {
    Keys keys;
    const auto given = std::ranges::find_if(row.given, [&](const auto& name) { return companions::find(all, name); });
    if (given == row.given.end() || !stack.settings.meets(row.conditions, &keys)) continue;
    for (const std::string& name : row.names) {
      if (companions::find(all, name) || companions::has_neighbour(unlisted, name) || !reported.insert(name).second)
        continue;
      for (const auto& [number, item] : stack.list->items) {
        if (companions::find(item.weights, *given)) report.tensors.push_back(stack.list->name(number) + '.' + name);
      }
      report.faults.push_back(
          fmt::format("{} has no {} in any layer, though it has {}{}", stack.list->name(), name, *given,
                      keys.empty() ? "" : fmt::format(" and {} has {}", model.name(), spelled(keys))));
    }
  }
}

}  // namespace lens::layout
