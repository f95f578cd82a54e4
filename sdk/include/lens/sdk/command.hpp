// A command is a default-constructible class of this form. <lens/abi/command.h> has the contracts.
//
//   static lens::CommandSpec spec();
//   void configure(const lens::ConfigNode& section);   // optional
//   void run(const lens::Session&);
//   std::string verdict();
//   void write_text(lens::Screen&);
//   void write_json(lens::Json&);
//   void write_table(lens::Json& rows);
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
};

namespace detail {

template <class Command>
struct CommandAdapter {
  static Command& self(void* command) { return *static_cast<Command*>(command); }

  template <class Writer, auto Write, class Plain>
  static lens_status write_with(void* command, const Plain* plain, const lens_sink* error) {
    return guard(error, [&] {
      Writer writer(plain);
      (self(command).*Write)(writer);
    });
  }

  static lens_command table() {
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
    declarations.fill(table);
    table.create = [](void** command, const lens_sink* error) {
      return guard(error, [&] { *command = new Command(); });
    };
    table.destroy = [](void* command) { delete static_cast<Command*>(command); };
    if constexpr (requires(Command c, ConfigNode n) { c.configure(n); }) {
      table.configure = [](void* command, const lens_config_reader* reader, const lens_node* node,
                           const lens_sink* error) {
        return guard(error, [&] { self(command).configure(ConfigNode(reader, node)); });
      };
    }
    table.run = [](void* command, const lens_session* session, const lens_sink* error) {
      return guard(error, [&] { self(command).run(Session(session)); });
    };
    table.write_verdict = [](void* command, const lens_sink* text, const lens_sink* error) {
      return guard(error, [&] { write(text, self(command).verdict()); });
    };
    table.write_text = write_with<Screen, &Command::write_text>;
    table.write_json = write_with<Json, &Command::write_json>;
    table.write_table = write_with<Json, &Command::write_table>;
    return table;
  }
};

}  // namespace detail

template <class Command>
lens_extension command() {
  static const lens_command table = detail::CommandAdapter<Command>::table();
  return {LENS_EXT_COMMAND, &table};
}

}  // namespace lens
