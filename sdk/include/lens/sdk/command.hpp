// A command is a default-constructible class of this form. <lens/abi/command.h> has the contracts.
//
//   static lens::CommandSpec spec();
//   void configure(const lens::ConfigNode& section);   // optional
//   void run(const lens::Session&);
//   std::string verdict();
//   void write_text(lens::Screen&);
//   void write_json(lens::Json&);
//   void write_table(lens::Json& rows);
//   std::string answer();                              // optional
#pragma once

#include "analyzer.hpp"
#include "config.hpp"
#include "render.hpp"
#include "session.hpp"

namespace lens {

struct CommandSpec {
  const char* id;
  const char* operands;
  const char* summary;
  const char* examples;
  std::vector<OptionSpec> options = {};
  std::vector<MetricSpec> metrics = {};
  const char* rules_yaml = nullptr;
  std::uint32_t flags = 0;  // LENS_COMMAND_...
  const char* section = nullptr;
};

namespace detail {

template <class Command>
lens_command command_table() {
  static const CommandSpec spec = Command::spec();
  static const Declarations declarations(spec.options, spec.metrics);
  lens_command table{};
  table.struct_size = sizeof table;
  table.flags = spec.flags;
  table.id = spec.id;
  table.operands = spec.operands;
  table.summary = spec.summary;
  table.examples = spec.examples;
  table.rules_yaml = spec.rules_yaml;
  table.section = spec.section;
  declarations.fill(table);
  table.create = [](void** command, const lens_sink* error) { return guard(error, [&] { *command = new Command(); }); };
  table.destroy = [](void* command) { delete static_cast<Command*>(command); };
  if constexpr (requires(Command c, ConfigNode n) { c.configure(n); }) {
    table.configure = guarded([](Command& self, const lens_config_reader* reader, const lens_node* node) {
      self.configure(ConfigNode(reader, node));
    });
  }
  table.run = guarded([](Command& self, const lens_session* session) { self.run(Session(session)); });
  table.write_verdict = guarded([](Command& self, const lens_sink* text) { write(text, self.verdict()); });
  table.write_text = guarded([](Command& self, const lens_screen* plain) {
    Screen screen(plain);
    self.write_text(screen);
  });
  table.write_json = guarded([](Command& self, const lens_json* plain) {
    Json json(plain);
    self.write_json(json);
  });
  table.write_table = guarded([](Command& self, const lens_json* plain) {
    Json rows(plain);
    self.write_table(rows);
  });
  if constexpr (requires(Command c) { c.answer(); })
    table.write_answer = guarded([](Command& self, const lens_sink* line) { write(line, self.answer()); });
  return table;
}

}  // namespace detail

template <class Command>
lens_extension command() {
  static const lens_command table = detail::command_table<Command>();
  return {LENS_EXT_COMMAND, &table};
}

}  // namespace lens
