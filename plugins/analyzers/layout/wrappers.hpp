// Finds names that a wrapper has left, and that the loader will not look for.
#pragma once

#include <fmt/core.h>

#include <lens/sdk/finding.hpp>
#include <lens/text.hpp>

#include "model.hpp"

namespace lens::layout {

inline std::optional<Finding> find_wrapped_names(const Table& table, const Model& model) {
  for (const Wrapper& wrapper : table.wrappers) {
    if (!model.root.meets(wrapper.conditions)) continue;
    const std::string inner = '.' + wrapper.text;
    Names wrapped;
    for (const Member* tensor : model.tensors) {
      const std::string_view name = tensor->name().substr(model.document.prefix.size());
      if (name.starts_with(wrapper.text) || (!wrapper.is_leading && name.find(inner) != name.npos))
        wrapped.emplace_back(tensor->name());
    }
    if (wrapped.empty()) continue;
    return Finding{.rule = rule_id::unloadable_names,
                   .message = fmt::format("{} of {} have '{}' in their names, as {} does. The model that {} describes "
                                          "has no such module, so its loader leaves these weights at random.",
                                          with_commas(wrapped.size()), counted(model.tensors.size(), "tensor"),
                                          wrapper.text, wrapped.front(), model.name()),
                   .tensors = std::move(wrapped),
                   .key = wrapper.text};
  }
  return std::nullopt;
}

}  // namespace lens::layout
