#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/destinations.hpp"
#include "cli/flags.hpp"
#include "report/json_writer.hpp"
#include "rules/judge.hpp"
#include "scan/analyzers.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

std::string one_line(std::string_view text) { return joined(split(text, '\n'), " "); }

std::string described(const std::vector<Match>& matches) {
  std::vector<std::string> alternatives;
  for (const Match& match : matches) {
    const std::vector<std::string> names = texts_of(match.names, &Glob::pattern);
    std::vector<std::string> parts;
    for (auto [key, values] : {std::pair<const char*, const std::vector<std::string>*>{"name", &names},
                               {"bucket", &match.buckets},
                               {"component", &match.components},
                               {"dtype", &match.dtypes},
                               {"tag", &match.tags}}) {
      if (!values->empty()) parts.push_back(fmt::format("{} {}", key, joined(*values, "|")));
    }
    alternatives.push_back(joined(parts, " and "));
  }
  return alternatives.empty() ? "every tensor" : joined(alternatives, ", or ");
}

std::string described(const std::vector<Param>& params) {
  std::vector<std::string> parts;
  for (const Param& param : params) parts.push_back(fmt::format("{} = {}", param.name, exact_number(param.value)));
  return joined(parts, ", ");
}

std::string described(const Override& override) {
  std::vector<std::string> changes;
  if (!override.params.empty()) changes.push_back(described(override.params));
  if (override.severity) changes.emplace_back(name_of(*override.severity));
  if (override.enabled) changes.emplace_back(*override.enabled ? "on" : "off");
  return fmt::format("{}: {}", described(override.match), joined(changes, ", "));
}

Span severity_of(const Rule& rule) {
  return rule.enabled ? Span{name_of(rule.severity), colour_of(rule.severity)} : Span{"off", Colour::dim};
}

// The analyzers whose metrics the rule's expressions name.
std::vector<std::string> analyzers_of(const Rule& rule, const Judge& judge) {
  std::string words = rule.when ? rule.when->value : "";
  for (const Definition& definition : rule.definitions) words += ' ' + definition.expression.value;
  if (rule.at) words += ' ' + rule.at->value;
  std::ranges::replace_if(
      words, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '.'; }, ' ');
  const std::vector<std::string> names = split(words, ' ');
  std::vector<std::string> ids;
  for (const Metric& metric : judge.metrics()) {
    if (contains(names, metric.name) && !contains(ids, metric.analyzer)) ids.push_back(metric.analyzer);
  }
  return ids;
}

std::vector<std::string> required_globs(const Judge& judge) {
  std::vector<std::string> globs;
  for (const Requirement& required : judge.requirements()) globs.push_back(required.glob.pattern());
  return globs;
}

void write_definition(const Rule& rule, const Judge& judge, Screen& screen) {
  std::vector<Row> rows;
  const auto add = [&](const char* key, const std::string& value) {
    if (!value.empty()) rows.push_back({{key, Colour::dim}, value});
  };
  add("from", fmt::format("{}:{}", rule.origin.file, rule.origin.line));
  add("measured by", rule.reported
                         ? (rule.origin.is_bundled() ? "the plugins that read the checkpoint" : rule.origin.file)
                         : joined(analyzers_of(rule, judge), ", "));
  if (rule.id == rule_id::missing_tensor) add("require", joined(required_globs(judge)));
  add("commands", joined(rule.commands, ", "));
  if (rule.when) add("applies to", described(rule.match));
  if (!rule.except.empty()) add("except", described(rule.except));
  add("params", described(rule.params));
  for (const Definition& definition : rule.definitions)
    add("let", definition.name + " = " + one_line(definition.expression.value));
  if (rule.when) add("when", one_line(rule.when->value));
  if (rule.size) add("size", one_line(rule.size->value));
  for (const Override& override : rule.overrides) add("for", described(override));
  add("unless", joined(texts_of(rule.unless, &Text::value)));
  screen.heading("Definition");
  screen.table(rows, "l");
}

void explain(const Rule& rule, const Judge& judge, Screen& screen) {
  screen.line({{rule.id, Colour::bold},
               " (",
               severity_of(rule),
               ")",
               rule.summary.empty() ? "" : ": " + one_line(rule.summary)});
  for (auto [title, text] : {std::pair{"What it means", &rule.explanation},
                             {"Known false alarms", &rule.false_alarms},
                             {"What to do", &rule.advice}}) {
    if (text->empty()) continue;
    screen.heading(title);
    for (const std::string& paragraph : split(*text, '\n')) screen.paragraph(paragraph, 2);
  }
  write_definition(rule, judge, screen);
}

void write_list(const std::vector<Rule>& rules, const Judge& judge, Screen& screen) {
  std::vector<Row> rows;
  for (const Rule& rule : rules) {
    rows.push_back({{rule.id, Colour::bold},
                    severity_of(rule),
                    one_line(rule.summary.empty() && rule.when ? rule.when->value : rule.summary)});
  }
  screen.table(rows, "l");
  screen.line();
  if (!judge.requirements().empty()) screen.paragraph("Required tensors: " + joined(required_globs(judge)), 0);
  screen.line({"`lens rules ID` explains a rule."});
}

void write_rules_json(const std::vector<Rule>& rules, const Judge& judge, JsonWriter json) {
  json.begin_object();
  json.key("schema").integer(1);
  json.key("command").text("rules");
  json.key("require").texts(required_globs(judge), JsonWriter::Style::compact);
  json.key("rules").begin_array();
  for (const Rule& rule : rules) {
    json.begin_object();
    json.key("id").text(rule.id);
    json.key("enabled").boolean(rule.enabled);
    json.key("severity").text(name_of(rule.severity));
    json.key("summary").text(rule.summary);
    json.key("explanation").text(rule.explanation);
    json.key("false_alarms").text(rule.false_alarms);
    json.key("advice").text(rule.advice);
    json.key("when").text_or_null(rule.when ? rule.when->value : "");
    json.key("params").begin_object(JsonWriter::Style::compact);
    for (const Param& param : rule.params) json.key(param.name).number(param.value);
    json.end();
    json.key("analyzers").texts(analyzers_of(rule, judge), JsonWriter::Style::compact);
    json.end();
  }
  json.end();
  json.end();
}

// Without a config, the rules of every analyzer are listed, as off where the default config does not run it.
void add_rules_of_other_analyzers(Config& config, Registry& registry) {
  const std::size_t active = config.rules.size();
  for (const AnalyzerOffer* offer : registry.analyzers()) {
    if (offer->table.rules_yaml != nullptr) enable_analyzer(config, *offer, registry);
  }
  for (std::size_t i = active; i < config.rules.size(); ++i) config.rules[i].enabled = false;
}

ExitCode list_rules(const Arguments& arguments, Registry& registry, const Context& /*context*/) {
  if (arguments.operands().size() > 1) throw usage_error("`lens rules` takes at most one id. Ask for one at a time.");
  Config config = configure(rule_options(arguments), registry);
  const Destinations destinations(arguments, {"json"}, registry.file_types());
  for (const std::string& file : config.files) destinations.protect(file);
  if (!arguments.has("config")) add_rules_of_other_analyzers(config, registry);
  const AnalyzerSet analyzers(config.analyzers);
  const Judge judge(config, analyzers.tensor_metrics(), registry);
  std::vector<Rule> rules = config.rules;
  for (const std::string& id : arguments.operands()) {
    std::erase_if(rules, [&](const Rule& rule) { return rule.id != id; });
    if (rules.empty())
      throw usage_error(fmt::format("there is no rule '{}'.{}", id, suggestion(id, config.rule_ids())));
  }
  Output out(arguments.text("json").value_or("-"));
  Screen screen = screen_on(out);
  if (arguments.has("json")) {
    write_rules_json(rules, judge, JsonWriter(out));
  } else if (arguments.operands().empty()) {
    write_list(rules, judge, screen);
  } else {
    explain(rules.front(), judge, screen);
  }
  out.commit();
  return ExitCode::pass;
}

}  // namespace

Command rules_command() {
  return {"rules",
          "[ID]",
          "What is checked, and why? With --config, this also checks the config.",
          "  lens rules extreme-spike\n"
          "  lens rules --config rules.yaml\n",
          {rule_flags(),
           {"Output", {{"json", Flag::Kind::once, "FILE", "write the rules as JSON; - for standard output"}}}},
          list_rules,
          true,
          false};
}

}  // namespace lens::core
