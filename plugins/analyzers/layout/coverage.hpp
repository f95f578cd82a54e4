// Says what of a config was held against the tensors, and what was not.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <lens/vocabulary/tags.hpp>

#include "shapes.hpp"

namespace lens::layout {

inline void add_coverage(const Model& model, const ShapeCoverage& coverage, Checkpoint& checkpoint) {
  std::set<std::string> keys;
  for (const auto& [key, value] : coverage.keys) keys.insert(key.substr(0, key.find('[')));
  for (const Stack& stack : model.stacks) {
    if (!stack.has_layers() || stack.has_twin) continue;
    for (const Length& count : stack.settings.size("layers")) {
      for (const auto& [key, value] : count.keys) keys.insert(key);
    }
  }
  if (!keys.empty()) checkpoint.add_coverage(model.document, true, joined(Names(keys.begin(), keys.end())));
  // One expert stands for all, which are held against each other.
  std::set<std::string_view> roles;
  for (const Member* tensor : coverage.tensors) roles.insert(tensor->role());
  Names rest;
  for (const Member* tensor : model.tensors) {
    if (bucket::holds_parameters(tensor->bucket()) && !coverage.tensors.contains(tensor) &&
        !(tensor->component() == component::expert && roles.contains(tensor->role()))) {
      rest.emplace_back(tensor->name());
    }
  }
  if (!rest.empty()) {
    checkpoint.add_coverage(model.document, false,
                            fmt::format("the shapes of {} of {}, such as {}", with_commas(rest.size()),
                                        counted(model.tensors.size(), "tensor"), rest.front()));
  }
  if (model.names_its_type()) return;
  if (model.is_gguf()) return checkpoint.add_coverage(model.document, false, "which tensors must exist");
  checkpoint.add_coverage(model.document, false,
                          model.document.is_loaded
                              ? "which weights must exist, as it has no model_type"
                              : "whether it loads, as the weights have no name that a loader looks for");
}

}  // namespace lens::layout
