#include <fmt/core.h>

#include "sources.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::remote::s3 {
namespace {

// `lookup` takes the name of a variable.
Found fixed_keys(const std::function<std::string(const char*)>& lookup, const std::string& source) {
  const auto value = [&](const char* name) { return std::string(text::trimmed(lookup(name))); };
  Credentials keys{value("AWS_ACCESS_KEY_ID"), value("AWS_SECRET_ACCESS_KEY"), value("AWS_SECURITY_TOKEN"), source};
  if (keys.access_key.empty()) return std::nullopt;
  if (keys.secret_key.empty()) {
    throw denied(fmt::format("there is an AWS access key in {}, but no secret access key. Add it.", source));
  }
  if (keys.session_token.empty()) keys.session_token = value("AWS_SESSION_TOKEN");
  return Expiring<Credentials>{keys};
}

}  // namespace

Found find_credentials(const Settings& settings, Client& client) {
  const auto has = [&](const char* key) { return !settings.in_profile(key).empty(); };
  const std::string profile = fmt::format("the profile '{}'", settings.profile_name());

  if (Found found = fixed_keys([&](auto name) { return settings.variable(name); }, "the environment")) return found;
  if (has("role_arn") && !has("web_identity_token_file")) return from_aws_cli(settings, "an assumed role");
  if (Found found = from_web_identity(settings, client)) return found;
  if (has("sso_account_id") || has("sso_role_name")) return from_aws_cli(settings, "single sign-on");
  if (Found found = fixed_keys([&](auto name) { return settings.in_credentials_file(lowered(name)); }, profile))
    return found;
  if (has("login_session")) return from_aws_cli(settings, "a console login");
  if (Found found = from_process(settings)) return found;
  if (Found found = fixed_keys([&](auto name) { return settings.in_config_file(lowered(name)); }, profile))
    return found;
  if (Found found = from_container(settings, client)) return found;
  return from_instance(settings, client);
}

}  // namespace lens::remote::s3
