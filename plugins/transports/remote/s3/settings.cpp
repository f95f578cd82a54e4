#include "settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <lens/sdk/export.hpp>

#include "notation.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::remote::s3 {
namespace {

constexpr std::size_t max_file_bytes = 16 << 20;

std::string value_in(const Section& section, const std::string& key) {
  const auto found = section.find(key);
  return found == section.end() ? "" : found->second;
}

// As in botocore, what is no regular file or cannot be opened counts as empty.
Sections read_sections(const std::string& path) {
  std::error_code ignored;
  return parse_ini(std::filesystem::is_regular_file(path, ignored) ? read_small_file(path).value_or("") : "", path);
}

// The config file has headings such as [default], [profile team] and [services "my endpoints"]. The last one counts.
std::optional<Section> find_section(const Sections& config, std::string_view kind, const std::string& name) {
  for (auto section = config.rbegin(); section != config.rend(); ++section) {
    const std::string& heading = section->first;
    const auto words = heading.starts_with(kind) ? shell_words(heading) : std::nullopt;
    if (words && words->size() == 2 && words->back() == name) return section->second;
    if (heading == "default" && kind == "profile" && name == heading) return section->second;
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

Settings::Settings(Variables variables, bool is_anonymous) : variables_(std::move(variables)) {
  const auto refuse = [&](const Error& error) {
    if (!is_anonymous) throw error;
    note(fmt::format("ignored because of --anon: {}", error.what()));
  };
  const auto read = [&](const char* name, const char* usual) -> std::pair<std::string, Sections> {
    const std::string path = text::expanded_path(text::first_of({variable(name), usual}));
    try {
      return {path, read_sections(path)};
    } catch (const Error& error) {
      refuse(error);
      return {path, {}};
    }
  };
  const auto [config_path, config] = read("AWS_CONFIG_FILE", "~/.aws/config");
  const auto [credentials_path, credentials] = read("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");

  const std::string named = text::first_of({variable("AWS_DEFAULT_PROFILE"), variable("AWS_PROFILE")});
  profile_name_ = named.empty() ? "default" : named;
  const std::optional<Section> profile = find_section(config, "profile", profile_name_);
  const auto keys = std::ranges::find(credentials, profile_name_, &Sections::value_type::first);
  if (!named.empty() && !profile && keys == credentials.end()) {
    refuse(denied(
        fmt::format("the AWS profile '{}' is in neither {} nor {}. Check AWS_PROFILE, and that both can be read.",
                    named, config_path, credentials_path)));
  }
  config_ = profile.value_or(Section());
  if (keys != credentials.end()) credentials_ = keys->second;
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

bool Settings::is_on(const char* name, const std::string& key) const { return lowered(get(name, key)) == "true"; }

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
  if (std::string url = text::first_of({variable(name), variable("AWS_ENDPOINT_URL")}); !url.empty()) return url;
  if (!services_ && !in_profile("services").empty()) {
    throw unavailable(fmt::format("the AWS profile '{}' names [services {}], which the config file lacks. Add it.",
                                  profile_name_, in_profile("services")));
  }
  const std::string own = services_ ? nested_value(value_in(*services_, service), "endpoint_url") : "";
  return text::first_of({own, in_profile("endpoint_url")});
}

std::string Settings::ca_bundle() const { return text::expanded_path(get("AWS_CA_BUNDLE", "ca_bundle")); }

}  // namespace lens::remote::s3
