#include "hub_access.hpp"

#include <fmt/core.h>

#include <fstream>

#include "http/client.hpp"
#include "http/text.hpp"

namespace lens::remote {
namespace {

using text::first_of;

bool is_set(const char* name) {
  const std::string value = text::lowered(environment(name));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

}  // namespace

Url hub_endpoint() {
  if (is_set("HF_HUB_OFFLINE")) {
    throw unavailable(
        "HF_HUB_OFFLINE forbids requests to the Hub. Unset it, or name the model's folder in the local cache.");
  }
  Url endpoint = Url::parse(first_of({environment("HF_ENDPOINT"), "https://huggingface.co"}));
  while (endpoint.path.ends_with('/')) endpoint.path.pop_back();
  return endpoint;
}

std::string hub_token() {
  if (is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  std::string token = first_of({environment("HF_TOKEN"), environment("HUGGING_FACE_HUB_TOKEN")});
  if (token.empty()) {
    const std::string cache = first_of({environment("XDG_CACHE_HOME"), environment("HOME") + "/.cache"});
    const std::string home = first_of({environment("HF_HOME"), cache + "/huggingface"});
    std::string path = first_of({environment("HF_TOKEN_PATH"), home + "/token"});
    if (path.starts_with("~/")) path.replace(0, 1, environment("HOME"));
    std::ifstream(path) >> token;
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
