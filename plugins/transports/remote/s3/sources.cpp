#include "sources.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "answers.hpp"
#include "endpoints.hpp"
#include "notation.hpp"
#include "transports/remote/credentials/program.hpp"
#include "transports/remote/http/text.hpp"
#include "transports/remote/json.hpp"

namespace lens::remote::s3 {
namespace {

using namespace std::chrono_literals;

// `lookup` gives the text of a field by name, or an empty one.
Expiring<Credentials> from_fields(const std::function<std::string(const char*)>& lookup, const char* token_name,
                                  const std::string& source) {
  Expiring<Credentials> found{{lookup("AccessKeyId"), lookup("SecretAccessKey"), lookup(token_name), source},
                              parse_time(lookup("Expiration"))};
  if (found.value.access_key.empty() || found.value.secret_key.empty()) {
    throw denied(fmt::format("{} gave no AccessKeyId and SecretAccessKey. Check how it is set up.", source));
  }
  if (!found.expiry && !lookup("Expiration").empty()) {
    throw denied(fmt::format("{} gave an Expiration that is no ISO 8601 time. Check how it is set up.", source));
  }
  return found;
}

// What lies deeper than the fields of the outermost object is dropped. What is no JSON has no fields.
Json parse_flat(const std::string& text) {
  return Json::parse(
      text, [](int depth, auto /*event*/, auto& /*value*/) { return depth <= 1; }, false);
}

Expiring<Credentials> from_json(const Json& document, const char* token_name, const std::string& source) {
  return from_fields([&](const char* name) { return text_of(document, name); }, token_name, source);
}

// That is a fault of the service or of the way there, and not of the credentials.
Error unreadable_answer(const std::string& source) {
  return unavailable(fmt::format(
      "the service for {} gave no readable answer. Check its endpoint and any proxy, and run again.", source));
}

Expiring<Credentials> from_service(const std::string& body, const std::string& source) {
  const Json document = parse_flat(body);
  if (!document.is_object()) throw unreadable_answer(source);
  return from_json(document, "Token", source);
}

Found from_program(const std::vector<std::string>& argv, const std::string& source) {
  const std::optional<std::string> output = run_program(argv);
  if (!output) return std::nullopt;
  const Json document = parse_flat(*output);
  if (field(document, "Version") != 1) {
    throw denied(fmt::format("{} printed no JSON object with \"Version\": 1. Run it yourself to check it.", source));
  }
  return from_json(document, "SessionToken", source);
}

// Read for each renewal, since the platform replaces it.
std::string token_in(const std::string& path) {
  std::string token(text::trimmed(read_small_file(path).value_or("")));
  if (token.empty()) {
    throw denied(
        fmt::format("the AWS token file {} is empty or cannot be read. Check the setting that names it.", path));
  }
  return token;
}

// Nothing if the instance's metadata service refuses or is silent, as it is on every machine outside EC2.
std::optional<std::string> ask_instance(Client& client, const Request& request, long attempts) {
  for (long attempt = 0; attempt < attempts; ++attempt) {
    try {
      const Response answer = client.send(request);
      if (answer.succeeded()) return std::string(text::trimmed(answer.body));
      if (!answer.is_transient()) break;
    } catch (const NetworkError&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

Found from_process(const Settings& settings) {
  const std::string command = settings.in_profile("credential_process");
  if (command.empty()) return std::nullopt;
  const std::string source = fmt::format("the credential_process of the profile '{}'", settings.profile_name());
  const auto argv = shell_words(command);
  if (!argv || argv->empty()) throw denied(source + " has an open quote or ends in a backslash. Correct it.");
  if (Found found = from_program(*argv, source)) return found;
  throw denied(
      fmt::format("{} runs '{}', which is not installed. Check PATH, or give its full path.", source, argv->front()));
}

Found from_aws_cli(const Settings& settings, std::string_view feature) {
  const std::string& profile = settings.profile_name();
  if (Found found =
          from_program({"aws", "configure", "export-credentials", "--profile", profile, "--format", "process"},
                       fmt::format("the AWS CLI's profile '{}'", profile))) {
    return found;
  }
  throw denied(
      fmt::format("the AWS profile '{}' uses {}, which needs the AWS CLI, and there is no 'aws' on PATH. "
                  "Install version 2.9 or later, or set AWS_ACCESS_KEY_ID and its companions.",
                  profile, feature));
}

Found from_web_identity(const Settings& settings, Client& client) {
  const std::string token_file = settings.get("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
  if (token_file.empty()) return std::nullopt;
  const std::string role = settings.get("AWS_ROLE_ARN", "role_arn");
  if (role.empty()) throw denied("an AWS web identity token is set up, but no role. Set AWS_ROLE_ARN or role_arn.");
  const std::string session = settings.get("AWS_ROLE_SESSION_NAME", "role_session_name");
  const Request request{.url = sts_url(settings),
                        .headers = {{"content-type", "application/x-www-form-urlencoded"}},
                        .method = "POST",
                        .body = canonical_query({{"Action", "AssumeRoleWithWebIdentity"},
                                                 {"Version", "2011-06-15"},
                                                 {"RoleArn", role},
                                                 {"RoleSessionName", session.empty() ? "lens" : session},
                                                 {"WebIdentityToken", token_in(text::expanded_path(token_file))}}),
                        .ca_bundle = settings.ca_bundle(),
                        .is_passing_fault = is_passing_fault};
  const Response answer = client.fetch("credentials from AWS STS", [&] { return request; });
  const pugi::xml_document document = parse_xml(answer.body);
  const bool is_refusal = !answer.succeeded() && (lacks_permission(answer) || !error_code(answer).empty());
  if (is_refusal) {
    throw denied(
        fmt::format("AWS STS refuses the web identity token in {} ({}). Check that it is current, and that "
                    "the role trusts its issuer.",
                    token_file, cause_of(answer)));
  }
  if (xml_text(document, "AccessKeyId").empty()) throw unreadable_answer("the web identity role");
  return from_fields([&](const char* name) { return xml_text(document, name); }, "SessionToken",
                     "the web identity role");
}

Found from_container(const Settings& settings, Client& client) {
  const std::optional<Url> url = container_url(settings);
  if (!url) return std::nullopt;
  const std::string token_file = settings.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token =
      token_file.empty() ? settings.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN") : token_in(token_file);
  Request request{.url = *url, .link_local_timeout = url->scheme == "https" ? 0s : 2s};
  if (!token.empty()) request.headers["authorization"] = token;
  const Response answer = client.fetch("the container's AWS credentials", [&] { return request; });
  if (!answer.succeeded()) {
    throw denied(
        fmt::format("{} refuses to give the container's AWS credentials (status {}). Check its role, and "
                    "AWS_CONTAINER_AUTHORIZATION_TOKEN or the file for it.",
                    url->authority, answer.status));
  }
  return from_service(answer.body, "the container's role");
}

Found from_instance(const Settings& settings, Client& client) {
  const std::optional<Url> url = instance_metadata_url(settings);
  if (!url) return std::nullopt;
  const auto number = [&](const char* name, const char* key, long most) {
    return std::clamp(std::strtol(settings.get(name, key).c_str(), nullptr, 10), 1L, most);
  };
  const std::chrono::seconds timeout(number("AWS_METADATA_SERVICE_TIMEOUT", "metadata_service_timeout", 600));
  const long attempts = number("AWS_METADATA_SERVICE_NUM_ATTEMPTS", "metadata_service_num_attempts", 100);
  const auto ask = [&](const char* method, const std::string& path, const Headers& headers) {
    Request request{.url = *url, .headers = headers, .method = method, .link_local_timeout = timeout};
    request.url.path += path;
    return ask_instance(client, request, attempts);
  };
  Headers headers;
  // Without a token the older protocol is tried: the token's answer often cannot reach into a container.
  if (const auto token = ask("PUT", "latest/api/token", {{"x-aws-ec2-metadata-token-ttl-seconds", "21600"}})) {
    headers["x-aws-ec2-metadata-token"] = *token;
  } else if (settings.is_on("AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled")) {
    return std::nullopt;
  }
  const std::string roles = "latest/meta-data/iam/security-credentials/";
  const std::optional<std::string> role = ask("GET", roles, headers);
  // Other clouds, and captive portals, answer at the same address.
  if (!role || !is_word(*role, "+=,.@_-")) return std::nullopt;
  return from_service(ask("GET", roles + *role, headers).value_or(""), "the EC2 instance's role");
}

}  // namespace lens::remote::s3
