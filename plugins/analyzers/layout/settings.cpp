#include "settings.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <lens/text.hpp>

#include "lib/numbering/numbering.hpp"
#include "lists.hpp"

namespace lens::layout {
namespace {

using json_walk::Type;

// A config with more candidates for one size does not decide it.
constexpr std::size_t max_lengths = 64;
constexpr std::size_t max_quoted_bytes = 80;
constexpr std::string_view class_key = "architectures";

bool matches(const std::string& glob, std::string_view text) {
  return glob.find('*') == std::string::npos ? glob == text : fnmatch(glob.c_str(), std::string(text).c_str(), 0) == 0;
}

std::string text_of(const Json& value) {
  if (const auto flag = value.flag()) return *flag ? "true" : "false";
  if (const auto number = value.number()) return fmt::format("{}", *number);
  return std::string(value.text());
}

// Every whole number in it, or what `part` asks of a list.
std::set<std::int64_t> numbers_in(const Json& value, std::string_view part) {
  if (part == "length") return {static_cast<std::int64_t>(value.members().size())};
  std::span<const Json> items = value.items();
  if (!part.empty() && !items.empty()) items = part == "first" ? items.first(1) : items.last(1);
  std::set<std::int64_t> numbers;
  for (const Json& item : items) numbers.insert(item.integer().value_or(0));
  return numbers;
}

Lengths combined(const Lengths& left, char operation, const Lengths& right) {
  Lengths all;
  for (const Length& a : left) {
    for (const Length& b : right) {
      Length both = a;
      if (operation == '/' && b.value > 0) {
        both.value /= b.value;
      } else if (operation == '/' || (operation == '+' ? __builtin_add_overflow(a.value, b.value, &both.value)
                                                       : __builtin_mul_overflow(a.value, b.value, &both.value))) {
        continue;
      }
      both.keys.insert(b.keys.begin(), b.keys.end());
      both.assumptions.insert(b.assumptions.begin(), b.assumptions.end());
      both.may_be_padded |= b.may_be_padded;
      all.push_back(std::move(both));
    }
  }
  return all.size() > max_lengths ? Lengths() : all;
}

}  // namespace

std::string spelled(const Keys& keys) {
  Names settings;
  for (const auto& [key, value] : keys) settings.push_back(value.empty() ? key : fmt::format("{} = {}", key, value));
  return listed(settings, 4);
}

Settings Settings::below(const Json& section, bool is_main) const {
  Settings inner = *this;
  inner.sections_.emplace_back(fmt::format("{}{}.", sections_.back().first, section.key()), &section);
  if (!is_main) inner.first_with_flags_ = sections_.size();
  inner.known_.clear();
  return inner;
}

Settings Settings::at_layer(std::uint64_t layer) const {
  Settings own = *this;
  own.layer_ = layer;
  own.known_.clear();
  return own;
}

bool Settings::meets(const Condition& condition, Keys* keys) const {
  if (!knows_class_ && condition.key == class_key) return false;
  // Towers have types of their own, so any of them may be meant. A flag must be the same throughout.
  bool is_met = false;
  const bool has_prefix = !key_prefix_.empty() && json()[key_prefix_ + condition.key];
  const std::string key = has_prefix ? key_prefix_ + condition.key : condition.key;
  for (std::size_t i = 0; i < sections_.size(); ++i) {
    const Json& value = (*sections_[i].second)[key];
    // A tower's own list of classes is left over from the model that it was taken from.
    if (i > 0 && condition.key == class_key) break;
    if (!value || (value.flag() && i < first_with_flags_)) continue;
    const std::span<const Json> items = value.items();
    const auto fitting = std::ranges::find_if(items, [&](const Json& item) {
      if (condition.values.empty()) return item.is_true();
      return std::ranges::any_of(condition.values, [&](const auto& glob) { return matches(glob, text_of(item)); });
    });
    if (fitting == items.end() && value.flag()) return false;
    if (fitting == items.end()) continue;
    is_met = true;
    if (keys != nullptr) keys->emplace(sections_[i].first + key, shortened(text_of(*fitting), max_quoted_bytes));
  }
  return is_met;
}

bool Settings::meets(const Conditions& conditions, Keys* keys) const {
  return std::ranges::all_of(conditions.when, [&](const Condition& one) { return meets(one, keys); }) &&
         std::ranges::none_of(conditions.unless, [&](const Condition& one) { return meets(one, nullptr); });
}

Lengths Settings::read_keys(const std::string& name) const {
  const std::string_view ending = std::string_view(name).substr(name.rfind('.') + 1);
  const std::string_view part = ending != name && has_word("first last length", ending) ? ending : "";
  const std::string glob = part.empty() ? name : name.substr(0, name.rfind('.'));
  const Json& overrides = json()["per_layer_config"];
  Lengths all;
  for (const Json& setting : json().members()) {
    // Of two equal keys, Python keeps the last.
    if (!matches(glob, setting.key().substr(setting.key().starts_with(key_prefix_) ? key_prefix_.size() : 0))) continue;
    const bool is_by_layer = layer_ < setting.members().size() && part.empty();
    const std::string key = fmt::format("{}{}{}", sections_.back().first, shortened(setting.key(), max_quoted_bytes),
                                        is_by_layer ? fmt::format("[{}]", layer_) : name.substr(glob.size()));
    std::erase_if(all, [&](const Length& earlier) { return earlier.keys.contains(key); });
    if (!side_.empty() && mentions(setting.key(), {side_ == "encoder" ? "decoder" : "encoder"})) continue;
    const auto add = [&](const Json& source) {
      for (const std::int64_t value : numbers_in(source, part)) {
        if (value > 0 && std::ranges::count(all, value, &Length::value) == 0 && all.size() <= max_lengths)
          all.push_back({static_cast<std::uint64_t>(value), {{key, std::to_string(value)}}});
      }
    };
    add(is_by_layer ? setting.members()[layer_] : setting);
    for (const Json& layer : overrides.members()) add(layer[setting.key()]);
    if (all.size() > max_lengths) return {};
  }
  return all;
}

Lengths Settings::evaluate(const std::string& name) const {
  Lengths stated;
  Lengths assumed;
  Lengths further;
  bool may_be_padded = false;
  const auto append = [&](const std::vector<Formula>& formulas, Lengths& all) {
    for (const Formula& formula : formulas) std::ranges::move(lengths(formula), std::back_inserter(all));
  };
  for (auto [row, end] = table_->sizes.equal_range(name); row != end; ++row) {
    const Size& size = row->second;
    if (!meets(size.conditions)) continue;
    if (size.is_unknown) return {};
    may_be_padded |= size.may_be_padded;
    append(size.from, stated);
    append(size.assumed, assumed);
    append(size.further, further);
  }
  const auto is_common = [&](const Length& length) {
    return length.keys.size() != 1 ||
           length.keys.begin()->first.find(side_, sections_.back().first.size()) == std::string::npos;
  };
  if (!side_.empty() && !std::ranges::all_of(stated, is_common)) std::erase_if(stated, is_common);
  for (Length& length : assumed) length.assumptions.insert(name);
  Lengths all = std::move(stated.empty() ? assumed : stated);
  if (all.empty()) return {};
  for (Length& length : further) {
    if (std::ranges::count(all, length.value, &Length::value) == 0) all.push_back(std::move(length));
  }
  for (Length& length : all) length.may_be_padded |= may_be_padded;
  return all;
}

Lengths Settings::size(const std::string& name) const {
  if (const auto number = numbering::number(name)) return {{*number}};
  // Within its own definition, the name of a size is a key.
  if (in_progress_.contains(name)) return read_keys(name);
  if (const auto found = known_.find(name); found != known_.end()) return found->second;
  in_progress_.insert(name);
  Lengths all = table_->sizes.contains(name) ? evaluate(name) : read_keys(name);
  in_progress_.erase(name);
  return known_[name] = std::move(all);
}

Lengths Settings::lengths(const Formula& formula) const {
  Lengths sum{{0}};
  Lengths product{{0}};
  for (const auto& [operation, name] : formula.operands) {
    if (operation == '+') sum = combined(sum, '+', product);
    product = operation == '+' ? size(name) : combined(product, operation, size(name));
  }
  return combined(sum, '+', product);
}

std::string Settings::kind_of_layer(std::uint64_t layer, std::uint64_t count) const {
  std::string kind;
  for (const Json& setting : json().members()) {
    const std::vector<Json>& items = setting.members();
    const auto is_layer = [&](const Json& item) {
      return item.integer() == static_cast<std::int64_t>(layer) || numbering::number(item.key()) == layer;
    };
    const auto is_not_rising = [](const Json& a, const Json& b) { return a.integer() >= b.integer(); };
    // One entry for each layer, or the numbers of some.
    if (setting.type() == Type::array && items.size() == count && layer < count &&
        std::ranges::adjacent_find(items, is_not_rising) != items.end()) {
      kind += items[layer].members().empty() ? text_of(items[layer]) : std::to_string(layer);
    } else if (setting.text().size() == count && setting.key().find("pattern") != std::string::npos && layer < count) {
      kind += setting.text()[layer];
    } else if (const std::int64_t n = setting.integer().value_or(0);
               n > 1 && mentions(setting.key(), {"every", "interval"})) {
      kind += fmt::format("{} {}", layer % n == 0, (layer + 1) % n == 0);
    } else if (items.size() <= count && mentions(setting.key(), {"layer", "idx", "ind", "block", "heads"}) &&
               std::ranges::any_of(items, is_layer)) {
      kind += setting.key();
    }
    kind += ',';
  }
  return kind;
}

}  // namespace lens::layout
