#include "settings.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include <lens/text.hpp>

namespace lens::adapter {
namespace {

using json_walk::Type;

// Each is tried on every module.
constexpr std::size_t max_expressions = 128;
constexpr std::size_t max_parameters_in_a_module = 16;
constexpr std::string_view unreadable_expression = "a regular expression is beyond RE2's syntax or lens's limits";

bool has_key(const Json& config, std::string_view key) {
  return std::ranges::any_of(config.members(), [&](const Json& member) { return member.key() == key; });
}

std::uint64_t rank_in(const Json& value) { return std::max<std::int64_t>(value.integer().value_or(0), 0); }

// Null if RE2 cannot compile it, or would read it otherwise than Python.
std::shared_ptr<RE2> compiled(std::string_view pattern) {
  if (pattern.find("{,") != pattern.npos || pattern.find("[:") != pattern.npos) return nullptr;
  RE2::Options options(RE2::Quiet);
  options.set_max_mem(1 << 20);
  auto expression = std::make_shared<RE2>(std::string(pattern), options);
  return expression->ok() ? expression : nullptr;
}

re2::StringPiece piece(std::string_view text) { return {text.data(), text.size()}; }

// A pattern that only spells a path, perhaps after `^`, in the form that it is looked up by.
std::optional<std::string> as_plain(std::string_view pattern) {
  std::string path;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern.substr(i).starts_with("\\.")) continue;
    const auto c = static_cast<unsigned char>(pattern[i]);
    if (std::isalnum(c) == 0 && c != '_' && c != '.' && (c != '^' || i > 0)) return std::nullopt;
    path += pattern[i];
  }
  return flattened(path);
}

std::optional<Refusal> refusal_of_lora(const Json& config) {
  if (has_key(config, "r") && rank_in(config["r"]) == 0) return Refusal{"r", "is no positive integer"};
  if (has_key(config, "lora_alpha") && !config["lora_alpha"].number()) return Refusal{"lora_alpha", "is no number"};
  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    if (has_key(config, key) && config[key].type() != Type::object) return Refusal{key, "is no object"};
  }
  const Json& targets = config["target_modules"];
  if (targets && !targets.is_true() && !config["target_parameters"].is_true())
    return Refusal{"target_modules", "is empty"};
  if (targets && targets.type() != Type::string && targets.type() != Type::array)
    return Refusal{"target_modules", "is neither a list nor a regular expression"};
  for (const char* key : {"layers_to_transform", "layers_pattern"}) {
    if (targets.type() == Type::string && config[key]) return Refusal{key, "is set while target_modules is no list"};
  }
  if (config["layers_pattern"].is_true() && !config["layers_to_transform"])
    return Refusal{"layers_pattern", "is set without layers_to_transform"};
  return std::nullopt;
}

}  // namespace

std::optional<Refusal> refusal_of(const Json& config) {
  const std::string_view type = config["peft_type"].text();
  if (type.empty()) return Refusal{"peft_type", "does not name the method, such as LORA"};
  if (std::ranges::any_of(type, [](char c) { return c >= 'a' && c <= 'z'; }))
    return Refusal{"peft_type", "is not in capitals"};
  return type == "LORA" ? refusal_of_lora(config) : std::nullopt;
}

const char* variant_of(const Json& config) {
  if (config["peft_type"].text() != "LORA") return "peft_type";
  for (const char* key : {"use_bdlora", "use_qalora", "arrow_config", "megatron_config"}) {
    if (config[key].is_true()) return key;
  }
  return nullptr;
}

Targets::Targets(const Json& config) {
  const Json& modules = config["target_modules"];
  is_all_linear_ = lowered(modules.text()) == "all-linear";
  if (!is_all_linear_) modules_ = read_selector(modules);
  if (!modules) obstacle_ = "without target_modules, PEFT chooses by the model's type";
  excluded_ = read_selector(config["exclude_modules"]);
  for (const Json& name : config["modules_to_save"].members()) saved_.add(name.text());
  for (const Json& name : config["target_parameters"].members())
    parameters_.emplace(parent_of(name.text()), leaf_of(name.text()));
  read_layers(config);
}

Targets::Selector Targets::read_selector(const Json& value) {
  Selector selector;
  for (const Json& name : value.members()) selector.endings.add(name.text());
  if (value.text().empty()) return selector;
  selector.expression = compiled(value.text());
  if (!selector.expression) obstacle_ = unreadable_expression;
  return selector;
}

void Targets::read_layers(const Json& config) {
  for (const Json& layer : config["layers_to_transform"].items()) layers_.insert(layer.integer().value_or(-1));
  if (layers_.empty()) return;
  if (!config["layers_pattern"].is_true()) return layer_patterns_.push_back(compiled(R"(^.*?\.[^.]*\.(\d+)\.)"));
  for (const Json& name : config["layers_pattern"].items()) {
    const auto pattern = compiled(fmt::format(R"(^(?:^|.*?\.){}\.(\d+)\.)", name.text()));
    if (!pattern || pattern->NumberOfCapturingGroups() != 1 || layer_patterns_.size() == max_expressions) {
      obstacle_ = unreadable_expression;
      return;
    }
    layer_patterns_.push_back(pattern);
  }
}

bool Targets::Selector::matches(std::string_view path) const {
  return expression ? RE2::FullMatch(piece(path), *expression) : endings.matches(path);
}

bool Targets::is_in_layers(std::string_view path) const {
  for (const auto& pattern : layer_patterns_) {
    if (std::int64_t layer = 0; RE2::PartialMatch(piece(path), *pattern, &layer)) return layers_.contains(layer);
  }
  return layers_.empty();
}

const char* Targets::rejection(std::string_view path) const {
  if (excluded_.matches(path)) return "exclude_modules";
  if (saved_.covers(path)) return "modules_to_save";
  if (is_all_linear_ || modules_.endings.has(path)) return nullptr;
  if (!modules_.matches(path)) return "target_modules";
  return is_in_layers(path) ? nullptr : "layers_to_transform";
}

std::vector<std::string> Targets::parameters_in(std::string_view path) const {
  std::vector<std::string> found;
  for (std::string_view ending = path;; ending = without_first(ending)) {
    const auto [first, last] = parameters_.equal_range(ending);
    for (auto at = first; at != last && found.size() < max_parameters_in_a_module; ++at)
      found.push_back(fmt::format("{}.{}", path, std::string_view(at->second).substr(0, 128)));
    if (ending.empty()) return found;
  }
}

Patterns::Patterns(const Json& object) {
  for (const Json& entry : object.members()) {
    if (const auto plain = as_plain(entry.key())) {
      plain_.emplace(*plain, count_);
    } else {
      const auto expression = compiled(fmt::format(R"((.*\.)?({})$)", entry.key()));
      is_complete_ = expression && expressions_.size() < max_expressions;
      if (!is_complete_) return;
      expressions_.emplace_back(expression, count_);
    }
    ++count_;
  }
}

std::optional<std::size_t> Patterns::first_match(std::string_view path) const {
  std::size_t first = count_;
  const auto look_up = [&](const std::string& key) {
    if (const auto found = plain_.find(key); found != plain_.end()) first = std::min(first, found->second);
  };
  look_up('^' + flattened(path));
  for (std::string_view ending = path; !ending.empty(); ending = without_first(ending)) look_up(flattened(ending));
  for (const auto& [expression, position] : expressions_) {
    if (position < first && RE2::FullMatch(piece(path), *expression)) first = position;
  }
  return first < count_ || is_complete_ ? std::optional(first) : std::nullopt;
}

Ranks::Ranks(const Json& config) : default_(config["r"] ? rank_in(config["r"]) : 8), patterns_(config["rank_pattern"]) {
  for (const Json& entry : config["rank_pattern"].members()) values_.push_back(rank_in(entry));
}

std::optional<Ranks::Rank> Ranks::of(std::string_view path) const {
  const auto position = patterns_.first_match(path);
  if (!position) return std::nullopt;
  return *position < values_.size() ? Rank{values_[*position], "rank_pattern"} : Rank{default_, "r"};
}

bool Settings::is_set(std::string_view key) const { return config[key].is_true(); }

}  // namespace lens::adapter
