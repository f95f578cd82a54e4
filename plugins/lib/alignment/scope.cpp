#include "scope.hpp"

#include <algorithm>

namespace lens::alignment {
namespace {

std::optional<std::string> look_up(const Facts& metadata, std::string_view key) {
  const auto found = std::ranges::find(metadata, key, &Facts::value_type::first);
  if (found == metadata.end()) return std::nullopt;
  const std::string& json = found->second;
  return json.size() >= 2 && json.front() == '"' ? json.substr(1, json.size() - 2) : json;
}

}  // namespace

std::uint64_t MappedSide::add(const View& view) {
  const std::uint64_t index = input.add(view);
  view_sources.push_back(stored(view.parent));
  return index;
}

std::optional<std::string> MappedSide::value_of(std::string_view key) const {
  std::string expanded;
  for (auto open = key.find('{'); key.find('}', open) != std::string_view::npos; open = key.find('{')) {
    const std::size_t close = key.find('}', open);
    const auto inner = look_up(metadata, key.substr(open + 1, close - open - 1));
    if (!inner) return std::nullopt;
    (expanded += key.substr(0, open)) += *inner;
    key.remove_prefix(close + 1);
  }
  return look_up(metadata, expanded += key);
}

Scope::Scope(const ConfigNode& step) {
  if (const auto side = step.find("side")) {
    const std::string name = side->text();
    if (!has_word("base other both", name)) throw side->error("`side` is base, other or both");
    takes_base_ = name != "other";
    takes_other_ = name != "base";
  }
  const auto condition = step.find("if");
  if (!condition) return;
  condition->allow_keys("metadata is");
  key_ = condition->require("metadata").text();
  if (key_.empty()) throw condition->error("`metadata` needs a key, as `lens tree --verbose` shows them");
  if (const auto values = condition->find("is")) {
    for (const ConfigNode& value : values->items()) values_.push_back(value.text());
    if (values_.empty()) throw values->error("`is` needs a value. Leave it out to accept any");
  }
}

std::vector<MappedSide*> Scope::pick(MappedSide& base, MappedSide& other) const {
  std::vector<MappedSide*> sides;
  if (takes_base_ && holds_for(base)) sides.push_back(&base);
  if (takes_other_ && holds_for(other)) sides.push_back(&other);
  return sides;
}

bool Scope::holds_for(const MappedSide& side) const {
  if (!is_conditional()) return true;
  const auto value = side.value_of(key_);
  return value && (values_.empty() || std::ranges::find(values_, *value) != values_.end());
}

}  // namespace lens::alignment
