#include "hub.hpp"

#include <fmt/core.h>

#include <fstream>

#include "http/client.hpp"
#include "http/text.hpp"

namespace lens::remote {
namespace {

using text::first_of;

bool is_true(const std::string& setting) {
  const std::string value = lowered(setting);
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

}  // namespace

Url hub_endpoint() {
  Url endpoint = Url::parse_endpoint(first_of({environment("HF_ENDPOINT"), "https://huggingface.co"}));
  while (endpoint.path.ends_with('/')) endpoint.path.pop_back();
  return endpoint;
}

bool is_public_hub(const Url& url) { return url.authority == "huggingface.co" || url.authority == "hf.co"; }

bool is_hub_offline() {
  return is_true(first_of({environment("HF_HUB_OFFLINE"), environment("TRANSFORMERS_OFFLINE")}));
}

std::string hub_home() {
  return first_of({environment("HF_HOME"), first_of({environment("XDG_CACHE_HOME"), "~/.cache"}) + "/huggingface"});
}

std::string hub_token() {
  if (is_true(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  std::string token = first_of({environment("HF_TOKEN"), environment("HUGGING_FACE_HUB_TOKEN")});
  if (token.empty()) {
    std::ifstream(text::expanded_path(first_of({environment("HF_TOKEN_PATH"), hub_home() + "/token"}))) >> token;
  }
  std::erase_if(token, [](unsigned char c) { return std::isspace(c) != 0; });
  return token;
}

Error hub_refusal(const std::string& name, const Response& response, bool has_token) {
  const std::string code = response.header("x-error-code");
  const char* remedy = has_token ? "Check that the token has access; one from a browser login may need a new login."
                                 : "No token was sent: set HF_TOKEN, or run `hf auth login`.";
  if (code == "RevisionNotFound") {
    return not_found(name + ": the repository has no such revision. Check what follows the @.");
  }
  if (response.status == 404) {
    return not_found(name + ": the Hub has no such repository, or hides it from this token. Check its spelling.");
  }
  if (code == "GatedRepo") return denied(fmt::format("{} is gated: accept its terms on the Hub. {}", name, remedy));
  if (response.status == 407) return denied(name + ": the proxy refuses access. Check its user and password.");
  if (response.status == 401 || response.status == 403) {
    return denied(
        fmt::format("{}: the Hub refuses access (status {}), as it also does for a repository that does not exist. {}",
                    name, response.status, remedy));
  }
  return unavailable(fmt::format("cannot read {}: the Hub answers with status {}. Check the address and HF_ENDPOINT.",
                                 name, response.status));
}

}  // namespace lens::remote
