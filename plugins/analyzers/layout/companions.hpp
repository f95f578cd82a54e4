// Finds a module that every layer has lost, by the modules that it comes with.
#pragma once

#include <fmt/core.h>

#include <lens/text.hpp>

#include "model.hpp"
#include "report.hpp"

namespace lens::layout {
namespace companions {

// `name` is that of a module, or of a weight.
inline const Member* find(const Weights& weights, const std::string& name) {
  if (const auto exact = weights.find('.' + name); exact != weights.end()) return exact->second;
  const std::string module = '.' + name + '.';
  const auto next = weights.lower_bound(module);
  return next != weights.end() && next->first.starts_with(module) ? next->second : nullptr;
}

// Those that have no role, and that no row names.
inline Weights unlisted(const Table& table, const Stack& stack, const Weights& weights) {
  std::unordered_set<const Member*> listed;
  for (const Use& use : stack.uses) listed.insert(use.tensor);
  Weights others;
  for (const auto& entry : weights) {
    const std::string path = std::string(entry.first) + '.';
    const auto is_it = [&](const std::string& name) { return path.starts_with('.' + name + '.'); };
    const auto names_it = [&](const Companions& row) { return std::ranges::any_of(row.names, is_it); };
    if (!listed.contains(entry.second) && std::ranges::none_of(table.companions, names_it))
      others.insert(others.end(), entry);
  }
  return others;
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
  std::map<std::string_view, const Member*> of_any_layer;
  for (const auto& [number, item] : stack.list->items) of_any_layer.insert(item.weights.begin(), item.weights.end());
  const Weights all(boost::container::ordered_unique_range, of_any_layer.begin(), of_any_layer.end());
  const Weights unlisted = companions::unlisted(table, stack, all);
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
