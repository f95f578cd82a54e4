#include "ini.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include <boost/property_tree/ini_parser.hpp>
#include <lens/sdk/error.hpp>

#include "transports/remote/http/text.hpp"
#include "transports/remote/http/url.hpp"

namespace lens::remote::s3 {
namespace {

// Boost's dialect has no CR, ':' or continued values, and drops empty sections, so each gets a setting named "%". Line
// N becomes line 2N - 1. The text ends in a line that Boost refuses where configparser would.
std::string in_boosts_dialect(re2::StringPiece rest) {
  // As UTF-8, and with all that Python takes for a space.
  static const RE2 form(
      R"(([\pZ\t\f\v]*)(?:[#;][^\r\n]*|((?:\[([^\r\n]+)\])?[^\r\n\x00]*?))[\pZ\t\f\v]*(?:\r\n?|\n|$))");
  static const RE2 setting(R"(([^=:]*?)[\pZ\t\f\v]*[=:][\pZ\t\f\v]*(.*))");
  std::string plain, gap, spaces, line, heading, name, value;
  for (std::size_t indent = std::string::npos; !rest.empty(); gap += heading.empty() ? "\n\n" : "\n") {
    if (!RE2::Consume(&rest, form, &spaces, &line, &heading)) return plain + gap + '?';
    if (line.empty()) continue;
    if (spaces.size() > indent) {
      if (value.empty() && line.find('=') == line.npos) return plain + gap + '?';
      plain += percent_encoded('\n' + line);
      heading.clear();
    } else if (!heading.empty()) {
      const std::string repeat = heading == "DEFAULT" ? fmt::format("/{}", plain.size()) : "";
      plain += fmt::format("{}[{}{}]\n%=", std::exchange(gap, ""), percent_encoded(heading), repeat);
      indent = std::string::npos;
    } else {
      if (plain.empty() || !RE2::FullMatch(line, setting, &name, &value)) return plain + gap + '?';
      plain += std::exchange(gap, "") + percent_encoded(lowered(name)) + '=' + percent_encoded(value);
      indent = spaces.size();
    }
  }
  return plain;
}

}  // namespace

Sections parse_ini(const std::string& text, const std::string& path) {
  boost::property_tree::ptree tree;
  try {
    std::istringstream lines(in_boosts_dialect(text));
    read_ini(lines, tree);
  } catch (const boost::property_tree::ini_parser_error& error) {
    throw denied(
        fmt::format("{}:{}: expected a new [section], or a new 'name = value' within one, in UTF-8 without a byte "
                    "order mark. Correct it.",
                    path, (error.line() + 1) / 2));
  }
  Sections sections;
  Section defaults;
  for (const auto& [heading, settings] : tree) {
    Section& section =
        heading.starts_with("DEFAULT/") ? defaults : sections.emplace_back(percent_decoded(heading), Section()).second;
    for (const auto& [name, value] : settings) section[name] = percent_decoded(value.data());
  }
  for (auto& [heading, section] : sections) section.insert(defaults.begin(), defaults.end());
  return sections;
}

std::string nested_value(const std::string& block, const std::string& name) {
  std::string value;
  RE2::PartialMatch(block, R"(^(?:\n.*)*\n)" + RE2::QuoteMeta(name) + R"([\pZ\t]*=[\pZ\t]*(.*))", &value);
  return value;
}

}  // namespace lens::remote::s3
