#include "ini.hpp"

#include <fmt/core.h>
#include <ini.h>
#include <re2/re2.h>

#include <lens/sdk/error.hpp>
#include <mutex>
#include <set>

#include "transports/remote/http/text.hpp"

namespace lens::remote::s3 {
namespace {

// Feeds inih, and takes its settings. It makes up for three differences from configparser: inih does not end lines at
// CR, takes every indented line for a continuation, and cuts long headings and keeps quiet about empty sections.
struct IniReader {
  re2::StringPiece rest;
  Sections sections = {};
  Section defaults = {};
  std::set<std::string> headings = {};
  Section* section = nullptr;
  std::string* value = nullptr;  // the last, which a line that is indented further than `indent` continues
  std::size_t indent = 0;
  std::size_t line_indent = 0;

  [[nodiscard]] bool continues() const { return value != nullptr && line_indent > indent; }

  bool open_section(const std::string& heading) {
    value = nullptr;
    section = heading == "DEFAULT" ? &defaults : &sections.emplace_back(heading, Section()).second;
    return !heading.empty() && (section == &defaults || headings.insert(heading).second);
  }

  char* next_line(char* out, int size) {
    // As UTF-8, and with all that Python takes for a space.
    static const RE2 form(R"(([\pZ\t\f\v]*)((?:\[([^\r\n]*)\])?[^\r\n\x00]*?)[\pZ\t\f\v]*(?:\r\n?|\n|$))");
    static const RE2 separator(R"(^([^=:]*?)[\pZ\t\f\v]*([=:])[\pZ\t\f\v]*)");
    if (rest.empty()) return nullptr;
    std::string spaces, line, heading;
    bool is_valid = RE2::Consume(&rest, form, &spaces, &line, &heading) && std::ssize(line) + 2 < size;
    line_indent = spaces.size();
    if (!continues()) RE2::Replace(&line, separator, R"(\1\2)");
    if (is_valid && line.starts_with('[') && !continues()) is_valid = open_section(heading);
    if (!is_valid) rest = {};
    // inih reports the number of a line that is no setting.
    line = !is_valid ? "invalid" : continues() ? ' ' + line : line;
    out[line.copy(out, line.size())] = '\0';
    return out;
  }

  bool add(std::string_view name, std::string_view text) {
    if (continues()) {
      value->append("\n").append(text);
      return !value->starts_with('\n') || text.find('=') != std::string_view::npos;
    }
    if (section == nullptr || name.empty()) return false;
    const auto [setting, is_new] = section->emplace(text::lowered(name), text);
    value = &setting->second;
    indent = line_indent;
    return is_new;
  }
};

}  // namespace

Sections parse_ini(const std::string& text, const std::string& path) {
  static std::once_flag is_set_up;
  std::call_once(is_set_up, [] {
    ini_max_line = 64 << 10;
    ini_allow_bom = ini_allow_inline_comments = false;
    ini_stop_on_first_error = true;
  });
  IniReader reader{text};
  const int bad_line = ini_parse_stream(
      [](char* out, int size, void* self) { return static_cast<IniReader*>(self)->next_line(out, size); }, &reader,
      [](void* self, const char*, const char* name, const char* value) -> int {
        return static_cast<IniReader*>(self)->add(name, value);
      },
      &reader);
  if (bad_line != 0) {
    throw denied(
        fmt::format("{}:{}: expected a new [section], or a new 'name = value' within one, in UTF-8 without a byte "
                    "order mark. Correct it.",
                    path, bad_line));
  }
  for (auto& [heading, section] : reader.sections) section.insert(reader.defaults.begin(), reader.defaults.end());
  return std::move(reader.sections);
}

std::string nested_value(const std::string& block, const std::string& name) {
  std::string value;
  RE2::PartialMatch(block, R"(^(?:\n.*)*\n)" + RE2::QuoteMeta(name) + R"([\pZ\t]*=[\pZ\t]*(.*))", &value);
  return value;
}

}  // namespace lens::remote::s3
