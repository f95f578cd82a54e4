// Finds names that a wrapper has left, and that the loader will not look for.
#pragma once

#include <fmt/core.h>

#include <lens/sdk/finding.hpp>
#include <lens/text.hpp>

#include "model.hpp"

namespace lens::layout {

namespace wrappers {

// The first segment of most names, if the wrapper's modules stand right below it.
inline std::optional<std::string> module_around(const Model& model, const Wrapper& wrapper) {
  const std::string_view first = model.tensors[model.tensors.size() / 2]->name();
  const std::string start(first.substr(0, first.find('.', model.document.prefix.size()) + 1));
  const auto starts = [&](const std::string& text) {
    return [text](const Member* tensor) { return tensor->name().starts_with(text); };
  };
  const auto is_below = [&](const std::string& top) {
    return std::ranges::any_of(model.tensors, starts(start + top + '.'));
  };
  if (start.size() <= model.document.prefix.size() || std::ranges::none_of(wrapper.around, is_below) ||
      2 * std::ranges::count_if(model.tensors, starts(start)) <= std::ssize(model.tensors)) {
    return std::nullopt;
  }
  std::string name = start.substr(model.document.prefix.size(), start.size() - model.document.prefix.size() - 1);
  return std::ranges::count(wrapper.except, name) > 0 ? std::nullopt : std::optional(name);
}

inline std::optional<Finding> find_names_with(const Model& model, const std::string& module, bool is_leading) {
  const std::string inner = '.' + module + '.';
  Names wrapped;
  for (const Member* tensor : model.tensors) {
    const std::string_view name = tensor->name().substr(model.document.prefix.size());
    if (name.starts_with(std::string_view(inner).substr(1)) || (!is_leading && name.find(inner) != name.npos))
      wrapped.emplace_back(tensor->name());
  }
  if (wrapped.empty()) return std::nullopt;
  std::string message = fmt::format(
      "{} of {} have '{}.' in their names, as {} does. The model that {} describes has no such module, so its loader "
      "leaves these weights at random.",
      with_commas(wrapped.size()), counted(model.tensors.size(), "tensor"), module, wrapped.front(), model.name());
  return Finding{
      .rule = rule_id::unloadable_names, .message = std::move(message), .tensors = std::move(wrapped), .key = module};
}

}  // namespace wrappers

inline std::optional<Finding> find_wrapped_names(const Table& table, const Model& model) {
  for (const Wrapper& wrapper : table.wrappers) {
    if (!model.root.meets(wrapper.conditions)) continue;
    for (const std::string& name : wrapper.names) {
      if (auto finding = wrappers::find_names_with(model, name, wrapper.is_leading)) return finding;
    }
    if (const auto name = wrappers::module_around(model, wrapper)) return wrappers::find_names_with(model, *name, true);
  }
  return std::nullopt;
}

}  // namespace lens::layout
