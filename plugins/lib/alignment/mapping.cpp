#include "mapping.hpp"

#include <algorithm>
#include <lens/sdk/export.hpp>

namespace lens::alignment {

void Mapping::read(const ConfigNode& section) {
  if (const auto list = section.find("rename")) {
    for (const ConfigNode& node : list->items()) {
      node.allow_keys("side if from to");
      const Pattern from(node.require("from"));
      renames_.push_back({node, Scope(node), from, from.read_replacement(node.require("to"))});
    }
  }
  if (const auto list = section.find("transforms")) {
    for (const ConfigNode& node : list->items()) transforms_.emplace_back(node);
  }
}

std::vector<Match> Mapping::align(MappedSide& base, MappedSide& other) const {
  for (const Transform& transform : transforms_) transform.apply(base, other);
  std::set<const Rename*> used;
  for (MappedSide* side : {&base, &other}) rename(*side, base, other, used);
  for (const Rename& rule : renames_) {
    // A step with a condition is written for many models, and need not fit each.
    if (!used.contains(&rule) && !rule.scope.is_conditional())
      note(rule.node.error("this rename changes no name").what());
  }
  std::vector<Match> matches = match(base.items, other.items);
  select(base.input, other.input, matches);
  return matches;
}

void Mapping::rename(MappedSide& side, MappedSide& base, MappedSide& other, std::set<const Rename*>& used) const {
  std::vector<const Rename*> rules;
  for (const Rename& rule : renames_) {
    if (std::ranges::count(rule.scope.pick(base, other), &side) > 0) rules.push_back(&rule);
  }
  if (rules.empty()) return;
  alignment::rename(side.items, [&](std::string_view name) {
    std::string result(name);
    for (const Rename* rule : rules) {
      std::string next = rule->from.replace(result, rule->to);
      if (next != result) used.insert(rule);
      result = std::move(next);
    }
    return result;
  });
}

// A stacked or fused tensor says little about its parts, so a side that is compared as it is stored goes first.
Member classified(const MappedSide& base, const MappedSide& other, const Match& match) {
  const bool prefers_other = match.base >= base.input.tensor_count() && match.other < other.input.tensor_count();
  if (match.base == unknown || prefers_other) return other.input.member(other.stored(match.other));
  return base.input.member(base.stored(match.base));
}

}  // namespace lens::alignment
