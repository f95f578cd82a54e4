#include "config/rules.hpp"

#include <array>
#include <cctype>

#include "config/bundled.hpp"
#include "model/tensor.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::array<std::string_view, 3> severity_names{"info", "warning", "error"};

template <class Named>
Named* find_named(std::vector<Named>& items, std::string_view name) {
  const auto found = std::find_if(items.begin(), items.end(), [&](const Named& item) { return item.name == name; });
  return found == items.end() ? nullptr : &*found;
}

template <class Named>
void merge_named(std::vector<Named>& items, Named item) {
  if (Named* known = find_named(items, item.name)) {
    *known = std::move(item);
  } else {
    items.push_back(std::move(item));
  }
}

std::string unknown_param(const Rule& rule, std::string_view name) {
  std::vector<std::string> names;
  for (const Param& param : rule.params) names.push_back(param.name);
  return fmt::format("unknown parameter '{}'.{}", name,
                     names.empty() ? " This rule has none." : suggestion(name, names));
}

bool is_name_letter(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

const std::string& identifier(const Node& entry) {
  if (entry.key.empty() || std::isdigit(static_cast<unsigned char>(entry.key[0])) != 0 ||
      !std::all_of(entry.key.begin(), entry.key.end(), is_name_letter)) {
    throw entry.key_origin().error(
        fmt::format("'{}' cannot be used in an expression. Use letters, digits and '_'.", entry.key));
  }
  return entry.key;
}

// An empty list would read as "any", the opposite of what it says.
std::span<const Node> some_items(const Node& node) {
  if (node.items().empty())
    throw node.key_origin().error(fmt::format("'{}' is empty. Give it a value, or remove it.", node.key));
  return node.items();
}

std::vector<std::string> read_choices(const Node& node, std::span<const std::string_view> choices) {
  std::vector<std::string> values;
  for (const Node& item : some_items(node)) values.emplace_back(choices[item.choice(choices)]);
  return values;
}

// Plugins may add dtypes, but theirs are in upper case too, and "bfloat16" would silently match nothing.
std::vector<std::string> read_dtypes(const Node& node) {
  std::vector<std::string> known;
  for (lens_dtype dtype = 1; is_dtype(dtype); ++dtype) known.emplace_back(traits(dtype).name);
  for (const Node& item : some_items(node)) {
    const std::string& name = item.text();
    if (name.starts_with("FP") ||
        std::any_of(name.begin(), name.end(), [](unsigned char c) { return std::islower(c); })) {
      throw item.error(fmt::format("unknown dtype '{}'.{}", name, suggestion(name, known)));
    }
  }
  return read_texts(node);
}

Match read_match(const Node& node) {
  Match match;
  match.origin = node.origin;
  if (node.kind == Node::Kind::scalar) {
    match.names = read_globs(node);
    return match;
  }
  node.allow_keys({"name", "bucket", "component", "dtype", "tag"});
  if (const Node* names = node.find("name")) match.names = read_globs(*names);
  if (const Node* buckets = node.find("bucket")) match.buckets = read_choices(*buckets, bucket_names);
  if (const Node* components = node.find("component")) match.components = read_choices(*components, component_names);
  if (const Node* dtypes = node.find("dtype")) match.dtypes = read_dtypes(*dtypes);
  if (const Node* tags = node.find("tag")) match.tags = read_texts(*tags);
  return match;
}

bool is_blank(const Node& node) { return node.kind != Node::Kind::scalar && node.children.empty(); }

// A blank entry would fit every tensor, and under `except` turn the rule off without a word.
std::vector<Match> read_matches(const Node& node) {
  std::vector<Match> matches;
  if (is_blank(node)) return matches;
  for (const Node& item : node.items()) {
    if (is_blank(item)) throw node.key_origin().error(fmt::format("an entry of '{}' is empty. Remove it.", node.key));
    matches.push_back(read_match(item));
  }
  return matches;
}

Override read_override(const Node& node, Rule& rule) {
  node.allow_keys({"match", "params", "severity", "enabled"});
  Override override{read_matches(node.require("match")), {}, {}, {}};
  if (override.match.empty()) throw node.error("this override matches nothing. Give its 'match' a value.");
  if (const Node* params = node.find("params")) {
    for (const Node& entry : params->entries()) {
      if (find_named(rule.params, entry.key) == nullptr) throw entry.key_origin().error(unknown_param(rule, entry.key));
      override.params.push_back({entry.key, entry.number()});
    }
  }
  if (const Node* severity = node.find("severity")) override.severity = Severity(severity->choice(severity_names));
  if (const Node* enabled = node.find("enabled")) override.enabled = enabled->boolean();
  return override;
}

bool mentions(std::string text, std::string_view name) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return !is_name_letter(c); }, ' ');
  return contains(split(text, ' '), name);
}

bool mentions(const Rule& rule, std::string_view name) {
  std::string words;
  for (const std::optional<Text>& text : {rule.when, rule.message, rule.at, rule.size})
    words += text ? text->value + ' ' : "";
  for (const Definition& definition : rule.definitions) words += definition.expression.value + ' ';
  return mentions(words, name);
}

// A known name keeps its place. New ones go last, or before the first inherited one that uses them.
void read_definitions(const Node& section, std::vector<Definition>& definitions) {
  std::vector<Definition> added;
  for (const Node& entry : section.entries())
    merge_named(find_named(definitions, entry.key) != nullptr ? definitions : added,
                {identifier(entry), entry.located_text()});
  auto place = definitions.end();
  for (auto next = added.rbegin(); next != added.rend(); ++next) {
    const auto uses_it = [&](const Definition& other) { return mentions(other.expression.value, next->name); };
    place = std::find_if(definitions.begin(), place, uses_it);
    place = definitions.insert(place, std::move(*next));
  }
}

// A parameter that is new to an inherited rule, and that no expression uses, can only be a misspelt one.
void read_params(const Node& params, Rule& rule, bool is_inherited) {
  for (const Node& entry : params.entries()) {
    if (is_inherited && find_named(rule.params, entry.key) == nullptr && !mentions(rule, entry.key)) {
      throw entry.key_origin().error(unknown_param(rule, entry.key));
    }
    merge_named(rule.params, {identifier(entry), entry.number()});
  }
}

void read_condition(const Node& node, Rule& rule) {
  const bool is_inherited = rule.when.has_value();
  if (const Node* definitions = node.find("let")) read_definitions(*definitions, rule.definitions);
  if (const Node* when = node.find("when")) {
    rule.when = when->located_text();
    // An inherited size measures the inherited condition.
    rule.size.reset();
  }
  if (const Node* size = node.find("size")) rule.size = size->located_text();
  if (node.find("when") != nullptr || node.find("match") != nullptr) rule.is_users = node.origin.is_users();
  if (const Node* message = node.find("message")) rule.message = message->located_text();
  if (node.find("message") != nullptr || node.find("remarks") != nullptr) rule.remarks.clear();
  if (const Node* remarks = node.find("remarks")) {
    for (const Node& item : remarks->items()) {
      item.allow_keys({"when", "text"});
      rule.remarks.push_back({item.require("when").located_text(), item.require("text").located_text()});
    }
  }
  if (const Node* at = node.find("at")) rule.at = at->located_text();
  if (const Node* params = node.find("params")) read_params(*params, rule, is_inherited);
  if (const Node* group = node.find("group")) rule.group = group->boolean();
  if (const Node* match = node.find("match")) rule.match = read_matches(*match);
  if (const Node* except = node.find("except")) rule.except = read_matches(*except);
  if (const Node* overrides = node.find("overrides")) {
    for (const Node& item : overrides->items()) rule.overrides.push_back(read_override(item, rule));
  }
}

void read_rule(const Node& node, Rule& rule) {
  if (const Node* reported = node.find("reported")) rule.reported = reported->boolean();
  if (rule.reported && rule.when) {
    throw node.key_origin().error("'reported' would drop this rule's 'when'. Use 'enabled: false' to turn it off.");
  }
  if (rule.reported) {
    for (const char* key :
         {"when", "params", "let", "at", "message", "remarks", "group", "match", "except", "overrides"}) {
      if (const Node* misplaced = node.find(key)) {
        throw misplaced->key_origin().error(fmt::format(
            "this rule is proven while reading, so it takes no '{}'. Use 'ignore' to exempt tensors from it.", key));
      }
    }
  }
  read_condition(node, rule);
  if (const Node* enabled = node.find("enabled")) rule.enabled = enabled->boolean();
  if (const Node* optional = node.find("optional")) rule.optional = optional->boolean();
  // No config can take it back, since data that was lost must not pass for checked.
  if (const Node* loss = node.find("means_loss")) rule.means_loss |= loss->boolean();
  if (const Node* severity = node.find("severity")) rule.severity = Severity(severity->choice(severity_names));
  if (const Node* commands = node.find("commands")) rule.commands = read_texts(*commands);
  if (const Node* unless = node.find("unless")) {
    rule.unless.clear();
    for (const Node& item : unless->items()) rule.unless.push_back(item.located_text());
  }
  for (auto [key, field] : {std::pair{"summary", &rule.summary}, std::pair{"explanation", &rule.explanation},
                            std::pair{"false_alarms", &rule.false_alarms}, std::pair{"advice", &rule.advice}}) {
    if (const Node* text = node.find(key)) *field = text->text().substr(0, text->text().find_last_not_of(" \n") + 1);
  }
  if (!rule.when && !rule.reported) throw node.key_origin().error("the rule has no 'when'. Add one.");
}

const Rule& referenced(const Config& config, const Text& id) {
  if (const Rule* rule = config.find_rule(id.value)) return *rule;
  throw id.origin.error(fmt::format("unknown rule '{}'.{}", id.value, suggestion(id.value, config.rule_ids())));
}

void check_no_cycle(const Config& config, const Rule& start) {
  std::vector<const Rule*> reached{&start};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    for (const Text& id : reached[i]->unless) {
      // A plugin cannot know which rules a config has.
      if (!id.origin.is_users() && config.find_rule(id.value) == nullptr) continue;
      const Rule* rule = &referenced(config, id);
      if (rule == &start)
        throw id.origin.error(fmt::format("'{}' would silence itself through 'unless'. Remove it.", start.id));
      if (!contains(reached, rule)) reached.push_back(rule);
    }
  }
}

}  // namespace

std::vector<std::string> read_texts(const Node& node) {
  std::vector<std::string> texts;
  for (const Node& item : some_items(node)) texts.push_back(item.text());
  return texts;
}

std::vector<Glob> read_globs(const Node& node) {
  std::vector<Glob> globs;
  for (std::string& pattern : read_texts(node)) globs.emplace_back(std::move(pattern));
  return globs;
}

void read_rules(const Node& section, Config& config) {
  for (Node node : section.entries()) {
    node.set_rule(node.key);
    node.allow_keys({"when",     "severity", "message",  "match",      "except",        "params",
                     "let",      "at",       "unless",   "overrides",  "group",         "remarks",
                     "commands", "enabled",  "reported", "summary",    "explanation",   "false_alarms",
                     "advice",   "size",     "optional", "means_loss", "threshold_flag"});
    if (const Node* flag = node.find("threshold_flag"); flag != nullptr && !node.origin.is_bundled())
      throw flag->key_origin().error("only a bundled rule can add a flag. Set 'threshold' under 'params' instead.");
    const bool defines = node.find("when") != nullptr || node.find("reported") != nullptr;
    Rule* rule = config.find_rule(node.key);
    if (rule == nullptr && !defines) {
      throw node.key_origin().error(fmt::format("there is no such rule to change, and a new one needs 'when'.{}",
                                                suggestion(node.key, config.rule_ids())));
    }
    if (rule == nullptr) rule = &config.rules.emplace_back();
    // Two bundled configs define the same ids in their own ways, and a mix of both would be neither.
    if (rule->id.empty() || (defines && node.origin.is_bundled())) *rule = Rule{node.key, node.key_origin()};
    read_rule(node, *rule);
  }
}

void read_explains(const Node& section, Config& config) {
  for (const Node& cause : section.entries()) {
    for (const Node& item : some_items(cause)) {
      std::vector<Text>& causes = config.find_rule(referenced(config, item.located_text()).id)->unless;
      if (std::ranges::find(causes, cause.key, &Text::value) == causes.end())
        causes.push_back({cause.key, cause.key_origin()});
    }
  }
}

void check_rule_references(const Config& config) {
  for (const Rule& rule : config.rules) check_no_cycle(config, rule);
  for (const Ignore& ignore : config.ignore) {
    for (const Text& id : ignore.rules) referenced(config, id);
  }
}

void set_param(Config& config, std::string_view rule_id, std::string_view name, double value) {
  Rule* rule = config.find_rule(rule_id);
  if (rule == nullptr) {
    throw usage_error(fmt::format("the config has no rule '{}'.{}", rule_id, suggestion(rule_id, config.rule_ids())));
  }
  Param* param = find_named(rule->params, name);
  if (param == nullptr) throw usage_error(fmt::format("rule '{}': {}", rule_id, unknown_param(*rule, name)));
  param->value = value;
  for (Override& override : rule->overrides)
    std::erase_if(override.params, [&](const Param& p) { return p.name == name; });
}

std::vector<ThresholdFlag> threshold_flags() {
  std::vector<ThresholdFlag> flags;
  for (const Node& rule : bundled_document(std::string(default_config)).require("rules").entries()) {
    const Node* flag = rule.find("threshold_flag");
    if (flag == nullptr) continue;
    const Node* share_of = flag->find("share_of");
    flags.push_back({flag->require("name").text(), rule.key, share_of != nullptr ? share_of->text() : ""});
  }
  return flags;
}

}  // namespace lens::core
