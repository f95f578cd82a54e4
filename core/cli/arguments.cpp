#include "cli/arguments.hpp"

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <sstream>

#include "config/yaml.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

namespace po = boost::program_options;

constexpr unsigned help_width = 110;

po::options_description to_boost(const std::vector<FlagGroup>& groups) {
  po::options_description all(help_width);
  for (const FlagGroup& group : groups) {
    po::options_description options(group.title, help_width);
    for (const Flag& flag : group.flags) {
      if (flag.kind == Flag::Kind::toggle) {
        options.add_options()(flag.name.c_str(), flag.help.c_str());
      } else {
        options.add_options()(flag.name.c_str(), po::value<std::string>()->value_name(flag.value_name),
                              flag.help.c_str());
      }
    }
    all.add(options);
  }
  return all;
}

std::vector<po::option> parse(std::span<const std::string> words, const std::vector<FlagGroup>& groups) {
  // An abbreviation that works today would break when a flag is added.
  constexpr int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
  try {
    const po::options_description options = to_boost(groups);
    return po::command_line_parser({words.begin(), words.end()}).options(options).style(style).run().options;
  } catch (const po::unknown_option& error) {
    std::vector<std::string> names;
    for (const Flag& flag : flags_of(groups)) names.push_back("--" + flag.long_name());
    const std::string typed = error.get_option_name().substr(0, error.get_option_name().find('='));
    throw usage_error(fmt::format("unknown option '{}'.{}", typed, suggestion(typed, names)));
  } catch (const po::error& error) {
    throw usage_error(fmt::format("{}. See --help.", error.what()));
  }
}

}  // namespace

std::vector<std::string> Flag::spellings() const {
  std::vector<std::string> names = split(name, ',');
  for (std::size_t i = 0; i < names.size(); ++i) names[i].insert(0, i == 0 ? "--" : "-");
  return names;
}

std::vector<Flag> flags_of(const std::vector<FlagGroup>& groups) {
  std::vector<Flag> flags;
  for (const FlagGroup& group : groups) flags.insert(flags.end(), group.flags.begin(), group.flags.end());
  return flags;
}

Arguments::Arguments(std::span<const std::string> words, const std::vector<FlagGroup>& groups) {
  for (const po::option& option : parse(words, groups)) {
    const std::string value = option.value.empty() ? "" : option.value.front();
    if (option.position_key >= 0) {
      operands_.push_back(value);
    } else if (value.starts_with("--") && option.original_tokens.size() > 1) {
      throw usage_error(
          fmt::format("--{} needs a value, and is followed by the option {}. See --help.", option.string_key, value));
    } else {
      values_[option.string_key].push_back(value);
    }
  }
  for (const Flag& flag : flags_of(groups)) {
    if (flag.kind == Flag::Kind::once && all(flag.long_name()).size() > 1) {
      throw usage_error(fmt::format("--{} is given more than once. Keep one.", flag.long_name()));
    }
  }
}

std::vector<std::string> Arguments::all(const std::string& flag) const {
  return has(flag) ? values_.at(flag) : std::vector<std::string>();
}

std::optional<std::string> Arguments::text(const std::string& flag) const {
  return has(flag) ? std::optional(values_.at(flag).front()) : std::nullopt;
}

std::optional<double> Arguments::number(const std::string& flag) const {
  if (!has(flag)) return std::nullopt;
  const std::optional<double> value = parse_number(*text(flag));
  if (!value || *value < 0) {
    throw usage_error(
        fmt::format("--{} needs a number of 0 or more, such as 0.5 or 1e-3, not '{}'.", flag, *text(flag)));
  }
  return value;
}

std::optional<std::size_t> Arguments::choice(const std::string& flag, const std::vector<std::string>& choices) const {
  if (!has(flag)) return std::nullopt;
  const auto found = std::ranges::find(choices, *text(flag));
  if (found == choices.end())
    throw usage_error(fmt::format("unknown --{} '{}'.{}", flag, *text(flag), suggestion(*text(flag), choices)));
  return static_cast<std::size_t>(found - choices.begin());
}

std::string describe_flags(const std::vector<FlagGroup>& groups) {
  std::ostringstream text;
  text << to_boost(groups);
  return text.str();
}

}  // namespace lens::core
