#include "credentials.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "settings.hpp"
#include "transports/remote/credentials/program.hpp"
#include "transports/remote/http/text.hpp"
#include "transports/remote/json.hpp"

namespace lens::remote::gcs {
namespace {

using namespace std::chrono_literals;
using Token = Expiring<std::string>;
using std::chrono::system_clock;

constexpr const char* google_token_endpoint = "https://oauth2.googleapis.com/token";
constexpr const char* read_only_scope = "https://www.googleapis.com/auth/devstorage.read_only";
constexpr std::size_t max_file_bytes = 1 << 20;
constexpr std::chrono::seconds usual_lifetime = 1h;

// Nothing if it cannot be opened.
std::optional<std::string> read_file(const std::string& path) {
  std::ifstream file(path);
  if (!file) return std::nullopt;
  std::string content(max_file_bytes, '\0');
  file.read(content.data(), max_file_bytes);
  return content.substr(0, static_cast<std::size_t>(file.gcount()));
}

// As google-auth tells them. Their status may be 400.
bool is_passing_token_fault(const Response& answer) {
  const Json body = parse_json(answer.body);
  return std::ranges::any_of(
      std::array{text_of(body, "error"), text_of(body, "error_description")}, [](const auto& code) {
        return code == "internal_failure" || code == "server_error" || code == "temporarily_unavailable";
      });
}

Token token_in(const Response& answer, const std::string& source, const char* remedy) {
  const Json body = parse_json(answer.body);
  if (const std::string token = text_of(body, "access_token"); answer.succeeded() && !token.empty()) {
    const Json& seconds = field(body, "expires_in");
    const auto lifetime = seconds.is_number_unsigned() ? std::chrono::seconds(seconds.get<unsigned>()) : usual_lifetime;
    return {token, system_clock::now() + std::min<std::chrono::seconds>(lifetime, 12h)};
  }
  if (answer.status < 400) {
    throw unavailable(fmt::format("the answer (status {}) to the credentials of {} holds no token. Check any proxy.",
                                  answer.status, source));
  }
  // Only OAuth's error codes are quoted, since a description may repeat what was sent.
  const std::string code = text_of(body, "error");
  const bool is_code = !code.empty() && code.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos;
  throw denied(fmt::format("the credentials of {} were refused (status {}{}). {}", source, answer.status,
                           is_code ? ", " + code : "", remedy));
}

class CredentialsFile {
 public:
  CredentialsFile(Client& client, std::string path, const std::string& content)
      : client_(&client), path_(std::move(path)), fields_(parse_json(content)) {}

  [[nodiscard]] std::string optional(const char* name) const { return text_of(fields_, name); }

  Token operator()() const {
    const std::string type = required("type");
    if (type == "authorized_user") return for_user();
    if (type == "service_account") return for_service_account();
    return from_gcloud();
  }

 private:
  [[nodiscard]] std::string required(const char* name) const {
    if (std::string value = optional(name); !value.empty()) return value;
    throw denied(fmt::format(
        "{} is not a Google credentials file: it is no JSON, or lacks '{}'. Create it again, or use --anon.", path_,
        name));
  }

  [[nodiscard]] Token for_user() const {
    return exchange(fmt::format("grant_type=refresh_token&client_id={}&client_secret={}&refresh_token={}",
                                percent_encoded(required("client_id")), percent_encoded(required("client_secret")),
                                percent_encoded(required("refresh_token"))),
                    "Run `gcloud auth application-default login`.");
  }

  [[nodiscard]] Token for_service_account() const {
    Json header{{"alg", "RS256"}, {"typ", "JWT"}};
    if (const std::string id = optional("private_key_id"); !id.empty()) header["kid"] = id;
    const std::time_t now = std::time(nullptr);
    // The audience stays the same when the token comes from a private endpoint.
    const Json claims{{"iss", required("client_email")},
                      {"scope", read_only_scope},
                      {"aud", google_token_endpoint},
                      {"iat", now},
                      {"exp", now + usual_lifetime.count()}};
    const auto jwt = signed_jwt(header.dump(), claims.dump(), required("private_key"));
    if (!jwt) throw denied(fmt::format("'private_key' in {} is not a private RSA key. Create a new key.", path_));
    return exchange(
        "grant_type=" + percent_encoded("urn:ietf:params:oauth:grant-type:jwt-bearer") + "&assertion=" + *jwt,
        "Check that the key still exists, and this machine's clock.");
  }

  // It finds the same file, and does not say how long its token lasts.
  [[nodiscard]] Token from_gcloud() const {
    const auto output = run_program({"gcloud", "auth", "application-default", "print-access-token"});
    if (!output) {
      throw denied(
          fmt::format("{} holds a kind of credentials that needs gcloud. Install it, or use a key file.", path_));
    }
    const std::string token(text::trimmed(*output));
    if (token.empty()) throw denied(fmt::format("gcloud printed no token for {}. Log in again.", path_));
    return {token, system_clock::now() + usual_lifetime};
  }

  [[nodiscard]] Token exchange(const std::string& form, const char* remedy) const {
    const auto request = [&] {
      return Request{.url = Url::parse(text::first_of({optional("token_uri"), google_token_endpoint})),
                     .headers = {{"content-type", "application/x-www-form-urlencoded"}},
                     .method = "POST",
                     .body = form,
                     .is_passing_fault = is_passing_token_fault};
    };
    return token_in(client_->fetch("a token for " + path_, request), path_, remedy);
  }

  Client* client_;
  std::string path_;
  Json fields_;
};

class MachineAccount {
 public:
  static constexpr const char* source = "this machine's service account";

  MachineAccount(Client& client, MetadataServer server) : client_(&client), server_(std::move(server)) {}

  Token operator()() {
    is_present_ = is_present_ || is_google_hardware() || answers();
    if (!is_present_) return {};
    const Response answer = client_->fetch(fmt::format("a token for {}", source), [&] {
      return request("/computeMetadata/v1/instance/service-accounts/default/token", 10s);
    });
    if (answer.status == 404) return {};  // No account is attached.
    return token_in(answer, source, "Check the account that is attached to the machine or the pod.");
  }

 private:
  [[nodiscard]] Request request(const char* path, std::chrono::milliseconds timeout) const {
    return {
        .url = server_.root.follow(path), .headers = {{"metadata-flavor", "Google"}}, .link_local_timeout = timeout};
  }

  // There the server is worth waiting for: in a new pod it takes some seconds to start.
  [[nodiscard]] bool is_google_hardware() const {
    return !server_.is_named && read_file("/sys/class/dmi/id/product_name").value_or("").starts_with("Google");
  }

  // Other clouds have their own service at the same address.
  [[nodiscard]] bool answers() const {
    try {
      return client_->send(request("/", 1s)).header("metadata-flavor") == "Google";
    } catch (const NetworkError&) {
      return false;
    }
  }

  Client* client_;
  MetadataServer server_;
  bool is_present_ = false;
};

}  // namespace

Credentials default_credentials(Client& client) {
  const std::string named = environment("GOOGLE_APPLICATION_CREDENTIALS");
  const std::string path = text::first_of({named, gcloud_credentials_path()});
  if (const auto content = read_file(path)) {
    const CredentialsFile file(client, path, *content);
    return {path, file, file.optional("quota_project_id"), file.optional("project_id")};
  }
  if (!named.empty()) {
    // Not quoted, because the key itself is often put there by mistake.
    return {
        "", []() -> Token {
          throw denied("GOOGLE_APPLICATION_CREDENTIALS does not name a file that can be read. Correct or unset it.");
        }};
  }
  if (const auto server = metadata_server()) return {MachineAccount::source, MachineAccount(client, *server)};
  return {"", [] { return Token{}; }};
}

}  // namespace lens::remote::gcs
