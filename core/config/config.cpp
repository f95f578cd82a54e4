#include "config/config.hpp"

#include <array>
#include <filesystem>
#include <fstream>

#include "config/bundled.hpp"
#include "config/rules.hpp"
#include "io/transports.hpp"
#include "model/report.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_file_bytes = 4 << 20;
constexpr std::size_t max_extends_depth = 32;
constexpr std::string_view bundled_prefix = "lens:";
// Its rules describe what plugins prove, so they apply whatever a config extends.
constexpr std::string_view structure_config = "lens:structure";

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 16384> chunk{}; file && text.size() <= max_file_bytes;) {
    text.append(chunk.data(), static_cast<std::size_t>(file.read(chunk.data(), chunk.size()).gcount()));
  }
  if (text.size() > max_file_bytes) {
    throw usage_error(
        fmt::format("{} is larger than a config may be, {}. Is it the checkpoint?", path, byte_size(max_file_bytes)));
  }
  if (!file.eof()) {
    throw usage_error(fmt::format("cannot read the config {}: {}. Check the path; bundled configs start with '{}'.",
                                  path, std::generic_category().message(errno), bundled_prefix));
  }
  return text;
}

// A path in a config is relative to that config.
std::string resolved(const Node& node) {
  const std::string& path = node.text();
  if (path.starts_with(bundled_prefix) || !scheme_of(path).empty()) return path;
  if (const char* home = std::getenv("HOME"); home != nullptr && path.starts_with("~/")) return home + path.substr(1);
  return fs::path(node.origin.file).parent_path() / path;
}

std::string option_value(const Node& entry, const lens_analyzer& analyzer) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < analyzer.option_count; ++i) {
    const lens_option_info option = widened(analyzer.options[i]);
    names.emplace_back(option.name);
    if (entry.key != option.name) continue;
    if (option.type == LENS_OPTION_NUMBER) return exact_number(entry.number());
    if (option.type == LENS_OPTION_BOOLEAN) return entry.boolean() ? "true" : "false";
    return entry.text();
  }
  throw entry.key_origin().error(
      fmt::format("the analyzer '{}' has no option '{}'.{}", analyzer.id, entry.key, suggestion(entry.key, names)));
}

BucketOverride read_bucket_override(const Node& node) {
  node.allow_keys({"match", "format", "bucket", "component", "tags"});
  BucketOverride entry{read_globs(node.require("match")), {}, {}, {}};
  entry.origin = node.origin;
  if (const Node* formats = node.find("format")) entry.formats = read_texts(*formats);
  if (const Node* bucket = node.find("bucket")) entry.bucket = bucket_names.at(bucket->choice(bucket_names));
  if (const Node* component = node.find("component"))
    entry.component = component_names.at(component->choice(component_names));
  if (const Node* tags = node.find("tags")) entry.tags = tags->items().empty() ? "" : joined(read_texts(*tags), " ");
  if (!entry.bucket && !entry.component && !entry.tags)
    throw node.error("this entry sets nothing. Add 'bucket', 'component' or 'tags'.");
  return entry;
}

Ignore read_ignore(const Node& node) {
  node.allow_keys({"rule", "name", "reason"});
  Ignore ignore;
  for (std::string& id : read_texts(node.require("rule")))
    ignore.rules.push_back({std::move(id), node.require("rule").origin});
  if (const Node* names = node.find("name")) ignore.names = read_globs(*names);
  return ignore;
}

// A config's own entries are tried before those that it inherits.
template <class Item>
void prepend(const Node& list, Item (*read)(const Node&), std::vector<Item>& items) {
  auto at = items.begin();
  for (const Node& node : list.items()) at = items.insert(at, read(node)) + 1;
}

void read_required(const Node& list, std::vector<Requirement>& required) {
  for (const Node& item : list.items()) {
    const auto is_same = [&](const Requirement& known) { return known.glob.pattern() == item.text(); };
    if (item.text().empty()) throw item.error("an entry of 'require' is empty. Remove it.");
    if (std::ranges::none_of(required, is_same)) required.push_back({Glob(item.text()), item.origin});
  }
}

// A `command` may also bring the defaults of its own section, and `require: false` if its inputs are no models.
void read_plugin_rules(const Plugin& plugin, const char* yaml, Config& config, const char* command = nullptr) {
  if (yaml == nullptr) return;
  try {
    const Node root = parse_yaml(yaml, "plugin " + plugin.id);
    std::vector<std::string> keys{"version", "rules"};
    if (command != nullptr) keys.insert(keys.end(), {command, "require"});
    root.allow_keys(keys);
    if (const Node* rules = root.find("rules")) read_rules(*rules, config);
    if (command == nullptr) return;
    if (const Node* section = root.find(command)) config.sections.push_back(std::make_shared<Node>(*section));
    if (const Node* applies = root.find("require"); applies != nullptr && !applies->boolean())
      config.commands_without_models.emplace_back(command);
  } catch (const Error& error) {
    throw plugin.fault(error);
  }
}

class Loader {
 public:
  explicit Loader(Registry& registry) : registry_(registry) {}

  Config load(const std::string& name) {
    apply(std::string(structure_config), nullptr);
    applied_.clear();
    for (const CommandOffer* command : registry_.commands())
      read_plugin_rules(*command->plugin, command->table.rules_yaml, config_, command->table.id);
    apply(name, nullptr);
    check_rule_references(config_);
    check_commands_of_rules();
    check_tags(config_, registry_);
    if (!config_.required.empty() && !config_.find_rule(rule_id::missing_tensor)->enabled) {
      throw config_.required.front().origin.error(
          "'require' would have no effect, since the rule 'missing-tensor' is off. Turn it on, and use 'ignore'.");
    }
    return std::move(config_);
  }

 private:
  // Each config is applied once, so that a base which two of them share does not undo the first one's changes.
  void apply(const std::string& name, const Node* reference) {
    const bool is_bundled = name.starts_with(bundled_prefix);
    std::error_code unresolved;
    std::string identity = is_bundled ? name : fs::weakly_canonical(name, unresolved).string();
    if (unresolved) identity = name;
    if (contains(in_progress_, identity)) {
      throw reference->error(fmt::format("{} ends up extending itself. Remove it from 'extends'.", name));
    }
    if (in_progress_.size() > max_extends_depth) {
      throw reference->error(fmt::format("'extends' nests past the limit of {}. Merge some files.", max_extends_depth));
    }
    if (contains(applied_, identity)) return;
    std::string text;
    const Node* bundled = nullptr;
    try {
      if (is_bundled) {
        bundled = &bundled_document(name);
      } else {
        text = read_file(name);
      }
    } catch (const Error& error) {
      throw reference != nullptr ? reference->error(error.what()) : error;
    }
    if (!is_bundled) config_.files.push_back(name);
    in_progress_.push_back(identity);
    is_bundled ? read_document(*bundled) : read_document(parse_yaml(text, name));
    in_progress_.pop_back();
    applied_.push_back(identity);
  }

  void read_document(const Node& root) {
    if (root.kind == Node::Kind::null) throw root.error("the config is empty. Write at least 'version: 1'.");
    std::vector<std::string> keys{"version", "extends", "inputs",   "fail_on", "analyzers",
                                  "buckets", "rules",   "explains", "ignore",  "require"};
    std::vector<std::string> sections = command_ids(true);
    for (const AnalyzerOffer* analyzer : registry_.analyzers()) {
      if (analyzer->table.section != nullptr) sections.emplace_back(analyzer->table.section);
    }
    keys.insert(keys.end(), sections.begin(), sections.end());
    root.allow_keys(keys);
    if (const Node* version = root.find("version"); version != nullptr && version->number() != 1) {
      throw version->error(
          fmt::format("this lens reads version 1 of the config, not {}. Upgrade lens.", version->text()));
    }
    if (const Node* extends = root.find("extends")) {
      for (const Node& base : extends->items()) apply(resolved(base), &base);
    } else if (applied_.empty()) {
      apply(std::string(default_config), &root);
    }
    if (const Node* inputs = root.find("inputs")) {
      config_.inputs.clear();
      for (const Node& input : inputs->items()) config_.inputs.push_back(resolved(input));
    }
    constexpr std::array<std::string_view, 3> fail_on_names{"warning", "error", "never"};
    if (const Node* fail_on = root.find("fail_on")) config_.fail_on = FailOn(fail_on->choice(fail_on_names));
    if (const Node* analyzers = root.find("analyzers")) read_analyzers(*analyzers);
    if (const Node* buckets = root.find("buckets")) prepend(*buckets, read_bucket_override, config_.buckets);
    if (const Node* rules = root.find("rules")) read_rules(*rules, config_);
    if (const Node* explains = root.find("explains")) read_explains(*explains, config_);
    if (const Node* ignore = root.find("ignore")) prepend(*ignore, read_ignore, config_.ignore);
    if (const Node* required = root.find("require")) read_required(*required, config_.required);
    for (const Node& entry : root.entries()) {
      if (!contains(sections, entry.key)) continue;
      // A bundled document is never freed.
      config_.sections.push_back(root.origin.is_bundled() ? Section(Section(), &entry) : std::make_shared<Node>(entry));
    }
  }

  [[nodiscard]] std::vector<std::string> command_ids(bool with_a_section) const {
    std::vector<std::string> ids;
    for (const CommandOffer* command : registry_.commands()) {
      const lens_command& table = command->table;
      const bool has_section = table.configure != nullptr &&
                               (table.section == nullptr || contains(split(table.section, ' '), std::string(table.id)));
      if (!with_a_section || has_section) ids.emplace_back(table.id);
    }
    return ids;
  }

  // A misspelt command would turn the rule off.
  void check_commands_of_rules() const {
    std::vector<std::string> known = command_ids(false);
    known.emplace_back(analyze_command_id);
    for (const Rule& rule : config_.rules) {
      for (const std::string& command : rule.commands) {
        if (rule.origin.is_users() && !contains(known, command)) {
          throw rule.origin.error(fmt::format("unknown command '{}'.{}", command, suggestion(command, known)));
        }
      }
    }
  }

  void read_analyzers(const Node& section) {
    for (const Node& entry : section.entries()) {
      const AnalyzerOffer* offer = registry_.find_analyzer(entry.key);
      if (offer == nullptr) throw missing_analyzer(entry);
      AnalyzerChoice& choice = enable_analyzer(config_, *offer, registry_);
      for (const Node& option : entry.entries()) choice.options[option.key] = option_value(option, offer->table);
    }
  }

  [[nodiscard]] Error missing_analyzer(const Node& entry) const {
    std::vector<std::string> ids;
    for (const AnalyzerOffer* offer : registry_.analyzers()) ids.emplace_back(offer->table.id);
    const std::string message = fmt::format(
        "no plugin offers the analyzer '{}'.{} Plugins load from --plugin-dir and "
        "LENS_PLUGIN_PATH.",
        entry.key, suggestion(entry.key, ids));
    return plugin_error(entry.key_origin().error(message).what());
  }

  Registry& registry_;
  Config config_;
  std::vector<std::string> in_progress_;
  std::vector<std::string> applied_;
};

}  // namespace

const Rule* Config::find_rule(std::string_view id) const {
  const auto found = std::ranges::find(rules, id, &Rule::id);
  return found == rules.end() ? nullptr : &*found;
}

Rule* Config::find_rule(std::string_view id) { return const_cast<Rule*>(std::as_const(*this).find_rule(id)); }

Config load_config(const std::string& name, Registry& registry) { return Loader(registry).load(name); }

AnalyzerChoice with_default_options(const AnalyzerOffer& offer) {
  AnalyzerChoice choice{&offer, {}};
  for (std::size_t i = 0; i < offer.table.option_count; ++i) {
    const lens_option_info option = widened(offer.table.options[i]);
    choice.options[option.name] = option.default_value;
  }
  return choice;
}

AnalyzerChoice& enable_analyzer(Config& config, const AnalyzerOffer& offer, Registry& registry) {
  std::vector<AnalyzerChoice>& choices = takes_pairs(offer) ? config.pair_analyzers : config.analyzers;
  const std::size_t position = std::ranges::find(choices, &offer, &AnalyzerChoice::offer) - choices.begin();
  if (position < choices.size()) return choices[position];
  choices.push_back(with_default_options(offer));
  for (const std::string& metric : declared_names(offer.table.needs)) {
    const AnalyzerOffer* source = registry.find_analyzer_of(metric);
    if (source == nullptr) {
      throw plugin_error(
          fmt::format("the analyzer '{}' ({}) needs the metric '{}', which no plugin measures. Add that "
                      "plugin with --plugin-dir or LENS_PLUGIN_PATH.",
                      offer.table.id, offer.plugin->path, metric));
    }
    enable_analyzer(config, *source, registry);
  }
  read_plugin_rules(*offer.plugin, offer.table.rules_yaml, config);
  return choices[position];
}

}  // namespace lens::core
