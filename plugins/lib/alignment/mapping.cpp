#include "mapping.hpp"

#include <algorithm>
#include <lens/sdk/export.hpp>
#include <map>

#include "exports.hpp"

namespace lens::alignment {
namespace {

// Indexes of views are passed over: comparing a view selects its parent.
void select(const Input& input, const std::vector<Match>& matches, std::uint64_t Match::*side) {
  std::vector<bool> is_selected(input.tensor_count());
  for (const Match& match : matches) {
    if (match.*side < is_selected.size()) is_selected[match.*side] = true;
  }
  for (const Member& weight : input.weights()) input.select(weight.index(), is_selected[weight.index()]);
}

}  // namespace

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

std::vector<Match> Mapping::align(MappedSide& base, MappedSide& other, const Session* session) const {
  for (const Transform& transform : transforms_) transform.apply(base, other);
  std::map<const MappedSide*, std::vector<const Rename*>> rules;
  for (const Rename& rule : renames_) {
    for (const MappedSide* side : rule.scope.pick(base, other)) rules[side].push_back(&rule);
  }
  std::set<const Rename*> used;
  const Renamer rename = [&](MappedSide& side, const std::string& key) { return renamed(key, rules[&side], used); };
  for (MappedSide* side : {&base, &other}) {
    for (Item& item : side->items) item.key = rename(*side, item.key);
  }
  auto of_export = session != nullptr ? match_export(*session, base, other, rename) : std::nullopt;
  for (const Rename& rule : renames_) {
    // A step with a condition is written for many models, and need not fit each.
    if (!used.contains(&rule) && !rule.scope.is_conditional())
      note(rule.node.error("this rename changes no name").what());
  }
  std::vector<Match> matches = of_export ? std::move(*of_export) : match(base.items, other.items);
  select(base.input, matches, &Match::base);
  select(other.input, matches, &Match::other);
  return matches;
}

std::string Mapping::renamed(const std::string& key, const std::vector<const Rename*>& rules,
                             std::set<const Rename*>& used) {
  if (rules.empty()) return key;
  // A rule that is anchored at the start also holds behind a wrapper or a container.
  const std::string unwrapped = without_wrappers(key);
  for (const std::string_view form : {std::string_view(key), {unwrapped}, without_containers(unwrapped)}) {
    std::string name(form);
    for (const Rename* rule : rules) {
      std::string next = rule->from.replace(name, rule->to);
      if (next != name) used.insert(rule);
      name = std::move(next);
    }
    if (name != form) return name;
  }
  return key;
}

// A stacked or fused tensor says little about its parts, so a side that is compared as it is stored goes first.
Member classified(const MappedSide& base, const MappedSide& other, const Match& match) {
  const bool prefers_other = match.base >= base.input.tensor_count() && match.other < other.input.tensor_count();
  if (match.base == unknown || prefers_other) return other.input.member(other.stored(match.other));
  return base.input.member(base.stored(match.base));
}

}  // namespace lens::alignment
