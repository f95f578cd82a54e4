#include "engine/command_instance.hpp"

#include <cmath>

#include "config/sections.hpp"
#include "report/screen.hpp"
#include "report/writers.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

// Keeps a failed write from unwinding through the plugin, and throws it once the plugin has returned.
template <class Writer>
struct Shielded {
  Writer& writer;
  std::exception_ptr failure = {};

  template <class Abi, class Action>
  static void run(const Abi* abi, Action action) noexcept {
    Shielded& self = *static_cast<Shielded*>(abi->host_data);
    try {
      if (!self.failure) action(self.writer);
    } catch (...) {
      self.failure = std::current_exception();
    }
  }

  void rethrow() const {
    if (failure) std::rethrow_exception(failure);
  }
};

Span span_of(const lens_span& span) {
  return {view(span.text), span.colour <= LENS_BLUE ? Colour(span.colour) : Colour::plain};
}

struct ScreenWriter {
  Screen& screen;
  std::vector<Row> rows = {};
};

lens_screen screen_abi(Shielded<ScreenWriter>& shielded) {
  using Shield = Shielded<ScreenWriter>;
  return {sizeof(lens_screen),
          static_cast<std::uint32_t>(shielded.writer.screen.width()),
          &shielded,
          [](const lens_screen* self, const lens_span* spans, size_t count) {
            Shield::run(self, [&](ScreenWriter& w) { w.screen.line(row_of(spans, count)); });
          },
          [](const lens_screen* self, lens_span text, uint32_t indent) {
            Shield::run(self,
                        [&](ScreenWriter& w) { w.screen.paragraph(view(text.text), indent, span_of(text).colour); });
          },
          [](const lens_screen* self, const lens_span* cells, size_t count) {
            Shield::run(self, [&](ScreenWriter& w) { w.rows.push_back(row_of(cells, count)); });
          },
          [](const lens_screen* self, lens_str alignment) {
            Shield::run(self, [&](ScreenWriter& w) {
              w.screen.table(std::exchange(w.rows, {}), alignment.size > 0 ? view(alignment) : "l");
            });
          },
          [](double value, uint32_t style, const lens_sink* text) {
            if (style == LENS_AS_NUMBER || !(value >= 0 && value < 0x1p64)) return write(text, rounded_number(value));
            write(text, (style == LENS_AS_BYTES ? byte_size : with_commas)(static_cast<std::uint64_t>(value)));
          }};
}

// Holds a plugin to well-formed JSON inside the object that it was given.
class JsonSection {
 public:
  JsonSection(JsonWriter& json, const Plugin& plugin) : json_(json), plugin_(plugin) {}

  void begin(bool is_array, bool compact) {
    const auto style = compact ? JsonWriter::Style::compact : JsonWriter::Style::lines;
    is_array ? value().begin_array(style) : value().begin_object(style);
    is_array_.push_back(is_array);
  }
  void end() {
    expect(is_array_.size() > 1 && !has_key_);
    is_array_.pop_back();
    json_.end();
  }
  void key(std::string_view name) {
    expect(!is_array_.back() && !std::exchange(has_key_, true));
    json_.key(name);
  }
  void text(std::string_view text) { value().text(text); }
  void number(double number) { value().number(number); }
  void literal(std::string_view json) { value().embedded(json); }
  void finish() const { expect(is_array_.size() == 1 && !has_key_); }

 private:
  JsonWriter& value() {
    expect(is_array_.back() || std::exchange(has_key_, false));
    return json_;
  }
  void expect(bool condition) const {
    if (!condition) throw plugin_.fault("its keys, values and brackets do not make JSON");
  }

  JsonWriter& json_;
  const Plugin& plugin_;
  std::vector<bool> is_array_{false};
  bool has_key_ = false;
};

// Each outermost array is a row. One inside it, such as a shape, is a single field.
class CsvRows {
 public:
  explicit CsvRows(Output& out) : out_(out) {}

  void begin(bool /*is_array*/, bool /*compact*/) { open_.emplace_back(); }
  void end() {
    if (open_.empty()) return;
    const std::vector<std::string> fields = std::move(open_.back());
    open_.pop_back();
    open_.empty() ? out_.write(joined(fields, ",") + '\n') : text('[' + joined(fields, ", ") + ']');
  }
  static void key(std::string_view /*name*/) {}
  void text(std::string_view text) { add(open_.size() == 1 ? csv_text(text) : std::string(text)); }
  void number(double number) { add(std::isfinite(number) ? exact_number(number) : ""); }
  void literal(std::string_view json) {
    json == "null" ? add("") : parse_number(json) ? add(std::string(json)) : text(json);
  }

 private:
  void add(std::string field) {
    if (!open_.empty()) open_.back().push_back(std::move(field));
  }

  Output& out_;
  std::vector<std::vector<std::string>> open_;
};

template <class Writer>
void write_values(const Plugin& plugin, decltype(lens_command::write_json) function, void* state, Writer& writer) {
  using Shield = Shielded<Writer>;
  Shield shielded{writer};
  const lens_json abi{
      sizeof abi,
      &shielded,
      [](const lens_json* self, int is_array, int compact) {
        Shield::run(self, [&](Writer& w) { w.begin(is_array != 0, compact != 0); });
      },
      [](const lens_json* self) { Shield::run(self, [&](Writer& w) { w.end(); }); },
      [](const lens_json* self, lens_str name) { Shield::run(self, [&](Writer& w) { w.key(view(name)); }); },
      [](const lens_json* self, lens_str text) { Shield::run(self, [&](Writer& w) { w.text(view(text)); }); },
      [](const lens_json* self, double number) { Shield::run(self, [&](Writer& w) { w.number(number); }); },
      [](const lens_json* self, lens_str json) { Shield::run(self, [&](Writer& w) { w.literal(view(json)); }); }};
  plugin.call(function, state, &abi);
  shielded.rethrow();
}

}  // namespace

Row row_of(const lens_span* spans, std::size_t count) {
  Row row;
  for (std::size_t i = 0; i < count; ++i) row.push_back(span_of(spans[i]));
  return row;
}

CommandInstance::CommandInstance(const CommandOffer& offer, const Config& config)
    : offer_(offer), state_(offer.plugin->create(offer.table)) {
  const lens_command& table = offer.table;
  if (table.configure == nullptr) return;
  const std::string_view keys = table.section != nullptr ? table.section : table.id;
  if (keys.find(' ') == keys.npos) {
    configure_plugin(*offer.plugin, table.configure, state_.get(), keys, config.sections);
    return;
  }
  for (const Section& section : config.sections) {
    if (contains(split(keys, ' '), section->key))
      sections_.push_back(
          std::make_shared<Node>(Node{.kind = Node::Kind::map, .origin = section->origin, .children = {*section}}));
  }
  configure_plugin(*offer.plugin, table.configure, state_.get(), "", sections_);
}

std::string CommandInstance::verdict() const {
  return offer_.plugin->call_for_text(offer_.table.write_verdict, state_.get());
}

std::string CommandInstance::answer() const {
  return offer_.plugin->call_for_text(offer_.table.write_answer, state_.get());
}

void CommandInstance::write_text(Screen& screen) const {
  ScreenWriter writer{screen};
  Shielded<ScreenWriter> shielded{writer};
  const lens_screen abi = screen_abi(shielded);
  offer_.plugin->call(offer_.table.write_text, state_.get(), &abi);
  shielded.rethrow();
}

void CommandInstance::write_json(JsonWriter& json) const {
  JsonSection section(json, *offer_.plugin);
  write_values(*offer_.plugin, offer_.table.write_json, state_.get(), section);
  section.finish();
}

void CommandInstance::write_csv(Output& out) const {
  CsvRows rows(out);
  write_values(*offer_.plugin, offer_.table.write_table, state_.get(), rows);
}

}  // namespace lens::core
