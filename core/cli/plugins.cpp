#include "catalog/describe.hpp"
#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/destinations.hpp"
#include "report/json_writer.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

template <class Table>
void write_declarations(std::string_view kind, const Table& table, bool with_options, Screen& screen) {
  std::vector<Row> rows;
  for (std::size_t i = 0; with_options && i < table.option_count; ++i) {
    const lens_option_info option = widened(table.options[i]);
    rows.push_back(
        {{"option", Colour::dim}, fmt::format("{}: {}", option.name, option.default_value), option.description});
  }
  for (const Metric& metric : metrics_of(table)) {
    rows.push_back(
        {{metric.has(LENS_METRIC_SUMMARY) ? "summary" : "metric", Colour::dim}, metric.name, metric.description});
  }
  if (rows.empty()) return;
  screen.heading(fmt::format("{} {}", kind, table.id));
  screen.table(rows, "l");
}

void write_plugins(const Registry& registry, const std::vector<const Plugin*>& plugins, bool in_detail,
                   Screen& screen) {
  std::vector<Row> rows;
  for (const Plugin* plugin : plugins) rows.push_back({{plugin->id, Colour::bold}, plugin->description});
  screen.table(rows, "l");
  if (!in_detail) {
    screen.heading("Formats");
    screen.paragraph(joined(format_ids(registry), ", "), 2);
    screen.line({});
    return screen.line({"`lens plugins ID` shows what a plugin offers, and an analyzer's options and metrics."});
  }
  screen.paragraph(fmt::format("version {}; {}", plugins.front()->version, joined(plugins.front()->offers, ", ")), 2);
  screen.line({"  ", {plugins.front()->path, Colour::dim}});
  for (const AnalyzerOffer* analyzer : registry.analyzers()) {
    if (analyzer->plugin == plugins.front()) write_declarations("Analyzer", analyzer->table, true, screen);
  }
  for (const CommandOffer* command : registry.commands()) {
    if (command->plugin == plugins.front()) write_declarations("Command", command->table, false, screen);
  }
}

void write_plugins_json(const std::vector<const Plugin*>& plugins, JsonWriter json) {
  json.begin_object();
  json.key("schema").integer(1);
  json.key("command").text("plugins");
  json.key("plugins").begin_array();
  for (const Plugin* plugin : plugins) {
    json.begin_object(JsonWriter::Style::compact);
    json.key("id").text(plugin->id);
    json.key("version").text(plugin->version);
    json.key("description").text(plugin->description);
    json.key("path").text(plugin->path);
    json.key("offers").texts(plugin->offers);
    json.end();
  }
  json.end();
  json.end();
}

ExitCode list_plugins(const Arguments& arguments, Registry& registry, const Context& /*context*/) {
  if (arguments.operands().size() > 1) throw usage_error("`lens plugins` takes at most one id. Ask for one at a time.");
  const Destinations checked(arguments, {"json"}, registry.file_types());
  registry.load_on_demand();
  registry.load_clusters();
  std::vector<const Plugin*> plugins = registry.plugins();
  for (const std::string& id : arguments.operands()) {
    const std::vector<std::string> ids = texts_of(plugins, &Plugin::id);
    // A config names an analyzer, whose plugin may have another id.
    const AnalyzerOffer* analyzer = contains(ids, id) ? nullptr : registry.find_analyzer(id);
    std::erase_if(plugins, [&](const Plugin* plugin) {
      return analyzer != nullptr ? plugin != analyzer->plugin : plugin->id != id;
    });
    if (plugins.empty()) throw plugin_error(fmt::format("there is no plugin '{}'.{}", id, suggestion(id, ids)));
  }
  Output out(arguments.text("json").value_or("-"));
  if (arguments.has("json")) {
    write_plugins_json(plugins, JsonWriter(out));
  } else {
    Screen screen = screen_on(out);
    write_plugins(registry, plugins, !arguments.operands().empty(), screen);
  }
  out.commit();
  return ExitCode::pass;
}

}  // namespace

Command plugins_command() {
  return {"plugins",
          "[ID]",
          "Which plugins are there, and what does each read or measure?",
          "  lens plugins stats\n"
          "  lens plugins --plugin-dir my-plugins/\n",
          {{"Output", {{"json", Flag::Kind::once, "FILE", "write the list as JSON; - for standard output"}}}},
          list_plugins,
          true,
          false};
}

}  // namespace lens::core
