// Finds the weights that the config, or the rest of the model, implies and that are absent.
#pragma once

#include <fmt/core.h>

#include <lens/vocabulary/tags.hpp>

#include "companions.hpp"
#include "lib/numbering/numbering.hpp"
#include "model.hpp"
#include "report.hpp"

namespace lens::layout {
namespace needs {

inline bool plays_any(const Use& use, const Names& roles) {
  return std::ranges::any_of(roles, [&](const std::string& role) { return use.plays(role); });
}

// The module of a layer that holds it, such as "model.layers.3.self_attn.".
inline std::string parent_of(const Stack& stack, const Use& use) {
  if (use.layer == unknown) return use.module + '.';
  const std::size_t layer_end = stack.list->name(use.layer).size() + 1;
  const std::size_t dot = use.module.find('.', layer_end);
  return use.module.substr(0, dot == std::string::npos ? layer_end : dot + 1);
}

inline bool is_served(const Stack& stack, const Need& need) {
  return std::ranges::any_of(stack.uses, [&](const Use& use) { return plays_any(use, need.roles); });
}

inline bool has_below(const std::set<std::string>& names, const std::string& parent) {
  const auto next = names.lower_bound(parent);
  return next != names.end() && next->starts_with(parent);
}

class Search {
 public:
  Search(const Table& table, const Model& model, const Stack& stack, Report& report)
      : table_(table),
        model_(model),
        stack_(stack),
        report_(report),
        reported_(report.tensors.begin(), report.tensors.end()) {
    for (const Use& use : stack.uses) {
      if (use.leaf != Use::Leaf::bias) weighted_.insert(use.module);
    }
  }

  void find(const Need& need) {
    Keys keys;
    if (!stack_.settings.meets(need.conditions, &keys)) return;
    const auto given = std::ranges::find_if(stack_.uses, [&](const Use& use) { return plays_any(use, need.given); });
    if (!need.given.empty() && given == stack_.uses.end()) return;
    const std::string why = !keys.empty()        ? fmt::format(", though {} has {}", model_.name(), spelled(keys))
                            : need.given.empty() ? ""
                                                 : fmt::format(", though {} is there", given->tensor->name());
    if (need.is_per_module) return find_in_modules(need);
    if (is_served(stack_, need)) return;
    need.roles.front().ends_with(".bias") ? find_biases(need, why) : find_in_model(need, why);
  }

  // A head's bias is stored even where its weight is tied.
  void find_lone_biases() {
    for (const Use& use : stack_.uses) {
      if (use.leaf == Use::Leaf::bias && !use.plays("head.bias") && !weighted_.contains(use.module) &&
          !has_below(stack_.unlisted_matrices, stack_.list->name(use.layer) + '.'))
        add({use.module + ".weight"}, ", though its bias is there");
    }
  }

 private:
  void add(Names absent, const std::string& why) {
    std::erase_if(absent, [&](const std::string& name) { return !reported_.insert(name).second; });
    if (absent.empty()) return;
    report_.faults.push_back(fmt::format("{} {} absent{}", listed(absent, 1), absent.size() == 1 ? "is" : "are", why));
    std::ranges::move(absent, std::back_inserter(report_.tensors));
  }

  // Some models keep them apart, as `q_bias`.
  void find_biases(const Need& need, const std::string& why) {
    const auto is_loose_bias = [](const auto& entry) {
      return entry.first.ends_with("_bias") && entry.second->component() == component::attention;
    };
    if (stack_.has_layers() && std::ranges::any_of(stack_.list->items.begin()->second.weights, is_loose_bias)) return;
    Names absent;
    for (const Use& use : stack_.uses) {
      const auto is_its = [&](const std::string& role) { return use.plays(role.substr(0, role.rfind('.'))); };
      if (std::ranges::any_of(need.roles, is_its)) absent.push_back(use.module + ".bias");
    }
    add(std::move(absent), why);
  }

  // A matrix that the table does not list may play the role.
  void find_in_modules(const Need& need) {
    std::set<std::string> served;
    for (const Use& use : stack_.uses) {
      if (plays_any(use, need.roles)) served.insert(parent_of(stack_, use));
    }
    Names lacking;
    for (const Use& use : stack_.uses) {
      const std::string parent = parent_of(stack_, use);
      if (!plays_any(use, need.given) || !served.insert(parent).second || has_below(reported_, parent)) continue;
      if (!has_below(stack_.unlisted_matrices, parent)) lacking.push_back(parent.substr(0, parent.size() - 1));
    }
    if (lacking.empty()) return;
    report_.faults.push_back(fmt::format("{} {} no weight for the {}", listed(lacking, 1),
                                         lacking.size() == 1 ? "has" : "have", noun_of(need)));
    for (const std::string& parent : lacking) reported_.insert(report_.tensors.emplace_back(parent + ".*"));
  }

  void find_in_model(const Need& need, const std::string& why) {
    const Role& role = *std::ranges::find(table_.roles, need.roles.front(), &Role::name);
    if (role.is_outside ? may_be_unlisted(role) : !stack_.has_layers() || !stack_.unlisted_matrices.empty()) return;
    if (role.is_outside ? std::ranges::any_of(model_.stacks, [&](const Stack& any) { return is_served(any, need); })
                        : has_below(reported_, stack_.list->stem))
      return;
    const std::string name =
        role.is_outside ? fmt::format("{}{}.weight", model_.document.prefix, role.example) : stack_.list->name();
    if (!reported_.insert(name).second) return;
    report_.faults.push_back(role.is_outside
                                 ? fmt::format("there is no {}, such as {}.weight{}", noun_of(need), role.example, why)
                                 : fmt::format("{} has no {} in any layer{}", stack_.list->name(), noun_of(need), why));
    report_.tensors.push_back(name);
  }

  // Whether another tensor is long enough to play the role. Without a length, nothing says that there is such a role.
  [[nodiscard]] bool may_be_unlisted(const Role& role) const {
    const Lengths lengths = role.shape.empty() ? Lengths() : stack_.settings.lengths(role.shape.front());
    if (lengths.empty()) return true;
    const std::uint64_t least = std::ranges::min(lengths, {}, &Length::value).value;
    // Nearly every matrix has the model's width on one side.
    const Lengths widths = stack_.settings.size("hidden");
    const auto is_long_enough = [&](std::uint64_t axis) {
      return axis == least || (axis > least && std::ranges::count(widths, axis, &Length::value) == 0);
    };
    return std::ranges::any_of(model_.unlisted_outside, [&](const Member* tensor) {
      if (!has_width(*tensor)) return tensor->is_lost() || tensor->rank() > 1;
      if (tensor->rank() == 0 || tensor->name().ends_with("bias") || mentions(tensor->name(), {"position"}))
        return false;
      return (tensor->rank() > 1) == (role.shape.size() > 1) && std::ranges::any_of(tensor->shape(), is_long_enough);
    });
  }

  static std::string noun_of(const Need& need) {
    std::string noun = need.roles.front();
    std::ranges::replace(noun, '_', ' ');
    return noun;
  }

  const Table& table_;
  const Model& model_;
  const Stack& stack_;
  Report& report_;
  std::set<std::string> reported_;
  std::set<std::string_view> weighted_;
};

// Not one tensor is in a numbered layer.
inline void find_no_layers(const Model& model, Report& report) {
  const Lengths counts = model.root.size("layers");
  const auto is_numbered = [](const Member* tensor) {
    return std::ranges::any_of(tensor->name(), numbering::is_digit);
  };
  if (counts.empty() || counts.front().value < 2 || std::ranges::any_of(model.tensors, is_numbered)) return;
  report.faults.push_back(
      fmt::format("there are no layers, though {} has {}", model.name(), spelled(counts.front().keys)));
}

// A list that no section describes may be the branch, under another name.
inline void find_no_branch(const Model& model, const Branch& branch, Report& report) {
  Keys keys;
  const auto is_its = [&](const Member* tensor) {
    return std::ranges::any_of(branch.words, [&](const std::string& word) { return mentions(tensor->name(), {word}); });
  };
  if (std::ranges::none_of(model.stacks, &Stack::has_layers) || model.list_count > model.stacks.size() ||
      !model.root.meets(branch.conditions, &keys) || std::ranges::any_of(model.tensors, is_its)) {
    return;
  }
  report.faults.push_back(
      fmt::format("there are no {} weights, though {} has {}", branch.words.front(), model.name(), spelled(keys)));
}

}  // namespace needs

// For a folder whose config describes a model, and whose only weights are those of its subfolders.
inline void find_lost_model(const Model& model, const std::vector<List>& lists, Report& report) {
  const Lengths counts = model.root.size("layers");
  const auto may_be_it = [&](const List& list) {
    return std::ranges::count(counts, list.last() + 1, &Length::value) > 0;
  };
  if (model.document.is_loaded || !model.document.prefix.empty() || model.json["model_type"].text().empty() ||
      counts.empty() || std::ranges::any_of(lists, may_be_it)) {
    return;
  }
  report.faults.push_back(
      fmt::format("{} has {}, but the folder holds no such model", model.name(), spelled(counts.front().keys)));
}

// Passes over what `report` has already.
inline void find_absent_weights(const Table& table, const Model& model, Report& report) {
  needs::find_no_layers(model, report);
  for (const Branch& branch : table.branches) needs::find_no_branch(model, branch, report);
  for (const Stack& stack : model.stacks) {
    needs::Search search(table, model, stack, report);
    search.find_lone_biases();
    for (const Need& need : table.needs) search.find(need);
    find_lost_companions(table, model, stack, report);
  }
}

}  // namespace lens::layout
