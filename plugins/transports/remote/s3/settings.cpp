#include "settings.hpp"

#include <fmt/core.h>

#include <array>
#include <fstream>
#include <lens/sdk/error.hpp>
#include <sstream>

#include "notation.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::remote::s3 {
namespace {

constexpr std::size_t max_file_bytes = 16 << 20;

using Sections = std::map<std::string, Section>;

std::string value_in(const Section& section, const std::string& key) {
  const auto found = section.find(key);
  return found == section.end() ? "" : found->second;
}

// The dialect of Python's configparser, in which a line that is indented further continues the setting above it.
Sections read_sections(const std::string& path) {
  Sections sections;
  Section* section = nullptr;
  std::string outer;
  std::size_t outer_indent = 0;
  std::istringstream lines(read_small_file(path).value_or(""));
  std::string whole_line;
  for (int number = 1; std::getline(lines, whole_line); ++number) {
    const std::string_view line = text::trimmed(whole_line);
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    const std::size_t indent = whole_line.find_first_not_of(" \t");
    const std::size_t equals = line.find_first_of("=:");
    const std::string key = text::lowered(text::trimmed(line.substr(0, equals)));
    const std::string_view value = equals == line.npos ? "" : text::trimmed(line.substr(equals + 1));
    if (!outer.empty() && indent > outer_indent) {
      std::string& above = (*section)[outer];
      if (above.empty()) {
        (*section)[outer + '.' + key] = value;
      } else {
        above.append("\n").append(line);
      }
    } else if (line.starts_with('[') && line.rfind(']') != line.npos) {
      section = &sections[std::string(line.substr(1, line.rfind(']') - 1))];
      outer.clear();
    } else if (section != nullptr && equals != line.npos) {
      (*section)[key] = value;
      outer = key;
      outer_indent = indent;
    } else {
      throw denied(fmt::format("{}:{}: expected a [section], or 'name = value' within one. Correct it.", path, number));
    }
  }
  return sections;
}

// The config file has headings such as [profile team] and [services "my endpoints"].
std::optional<Section> find_section(const Sections& sections, const std::string& kind, const std::string& name) {
  for (const auto& [heading, section] : sections) {
    if (shell_words(heading) == std::vector{kind, name}) return section;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> read_small_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 4096> buffer{};
  while (file.read(buffer.data(), buffer.size()).gcount() > 0) {
    text.append(buffer.data(), static_cast<std::size_t>(file.gcount()));
    if (text.size() > max_file_bytes)
      throw denied(path + " is over 16 MiB, too long for AWS settings. Check the path.");
  }
  return text;
}

Settings::Settings(Variables variables) : variables_(std::move(variables)) {
  const std::string named = text::first_of({variable("AWS_DEFAULT_PROFILE"), variable("AWS_PROFILE")});
  profile_name_ = named.empty() ? "default" : named;
  const std::string config_path = expanded(text::first_of({variable("AWS_CONFIG_FILE"), "~/.aws/config"}));
  const std::string credentials_path =
      expanded(text::first_of({variable("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"}));
  Sections config = read_sections(config_path);
  Sections credentials = read_sections(credentials_path);

  std::optional<Section> profile = find_section(config, "profile", profile_name_);
  if (!profile && profile_name_ == "default" && config.contains("default")) profile = config["default"];
  if (!named.empty() && !profile && !credentials.contains(named)) {
    throw denied(
        fmt::format("the AWS profile '{}' is in neither {} nor {}. Check AWS_PROFILE, and that both can be read.",
                    named, config_path, credentials_path));
  }
  config_ = profile.value_or(Section());
  credentials_ = credentials[profile_name_];
  services_ = find_section(config, "services", in_profile("services"));
}

std::string Settings::in_credentials_file(const std::string& key) const { return value_in(credentials_, key); }
std::string Settings::in_config_file(const std::string& key) const { return value_in(config_, key); }

std::string Settings::in_profile(const std::string& key) const {
  return credentials_.contains(key) ? in_credentials_file(key) : in_config_file(key);
}

std::string Settings::get(const char* name, const std::string& key) const {
  return text::first_of({variable(name), in_profile(key)});
}

bool Settings::is_on(const char* name, const std::string& key) const { return text::lowered(get(name, key)) == "true"; }

std::string Settings::region() const {
  const std::string region = text::first_of({variable("AWS_REGION"), get("AWS_DEFAULT_REGION", "region")});
  if (region.empty() || region == "aws-global") return "us-east-1";
  if (!is_word(region, "-_")) {
    throw unavailable(
        fmt::format("'{}' is no AWS region. Check AWS_REGION, AWS_DEFAULT_REGION and the profile.", region));
  }
  return region;
}

std::string Settings::custom_endpoint(const std::string& service, const char* name) const {
  if (is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls")) return "";
  for (const char* candidate : {name, "AWS_ENDPOINT_URL"}) {
    if (!variable(candidate).empty()) return variable(candidate);
  }
  if (!services_ && !in_profile("services").empty()) {
    throw unavailable(fmt::format("the AWS profile '{}' names [services {}], which the config file lacks. Add it.",
                                  profile_name_, in_profile("services")));
  }
  const std::string own = services_ ? value_in(*services_, service + ".endpoint_url") : "";
  return own.empty() ? in_profile("endpoint_url") : own;
}

std::string Settings::expanded(const std::string& path) const {
  return path.starts_with("~/") ? variable("HOME") + path.substr(1) : path;
}

}  // namespace lens::remote::s3
