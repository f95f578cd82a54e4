#include "hub.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include <optional>

namespace lens::remote {
namespace {

std::string with_single_slashes(std::string path) {
  static const RE2 slashes("//+", RE2::Latin1);
  RE2::GlobalReplace(&path, slashes, "/");
  return path;
}

// The path below the Hub's root, or below a mirror's.
std::optional<std::string> route_of(std::string_view address) {
  try {
    const Url endpoint = hub_endpoint();
    const bool has_scheme = address.substr(0, address.find('/')).ends_with(':');
    const Url url = Url::parse(has_scheme ? std::string(address) : fmt::format("{}://{}", endpoint.scheme, address));
    // Its own credentials would be lost.
    if (!url.userinfo.empty() && url.userinfo != endpoint.userinfo) return std::nullopt;
    // So would a signature, on a server that has other files too.
    if (!is_public_hub(url) && !url.query.empty() && !url.query.starts_with("download=")) return std::nullopt;
    if (url.authority == endpoint.authority && url.path.starts_with(endpoint.path + '/')) {
      return url.path.substr(endpoint.path.size());
    }
    if (is_public_hub(url)) return url.path;
  } catch (const Error&) {
    // Whatever is wrong with it is reported when it is opened.
  }
  return std::nullopt;
}

}  // namespace

HubAddress HubAddress::parse(std::string_view address) {
  static const RE2 form(R"((?s)(?i:hf)://(?:(models|datasets|spaces|kernels|buckets)/)?([\w.-]+(?:/[\w.-]+)?))"
                        R"((?:@(refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(.*))?)",
                        RE2::Latin1);
  HubAddress parsed;
  bool is_valid = RE2::FullMatch(address, form, &parsed.kind, &parsed.repository, &parsed.revision, &parsed.path);
  const bool is_bucket = parsed.kind == "buckets";
  // The oldest models, such as gpt2, can be named without an owner. A token in that place must not be sent as one.
  if (parsed.repository.find('/') == std::string::npos) {
    is_valid &=
        !is_bucket && !parsed.repository.starts_with("hf_") && (parsed.path.empty() || !parsed.revision.empty());
  }
  if (!is_valid || (is_bucket && !parsed.revision.empty())) {
    throw unsupported(
        "a Hub address has the form hf://owner/name[@revision][/path], or hf://buckets/owner/name[/path]. Check its "
        "spelling. A token belongs in HF_TOKEN.");
  }
  if (parsed.kind.empty()) parsed.kind = "models";
  parsed.path = with_single_slashes('/' + parsed.path).substr(1);
  parsed.revision = parsed.revision.empty() && !is_bucket ? "main" : percent_decoded(parsed.revision);
  return parsed;
}

std::string hub_address_of_page(std::string_view address) {
  static const RE2 in_bucket(R"(/(buckets/[\w.-]+/[\w.-]+)(?:/(?:resolve|tree)(/.*)?|/?))");
  static const RE2 in_repository(R"(/((?:(?:models|datasets|spaces|kernels)/)?[\w.-]+/[\w.-]+))"
                                 R"((?:/(?:blob|resolve|raw|tree|blame)(?:/([^/]+)(/.*)?|/?)|/?))");
  const std::string route = with_single_slashes(route_of(address).value_or(""));
  std::string repository, revision, path;
  if (!RE2::FullMatch(route, in_bucket, &repository, &path) &&
      !RE2::FullMatch(route, in_repository, &repository, &revision, &path)) {
    return "";
  }
  return fmt::format("hf://{}{}{}{}", repository, revision.empty() ? "" : "@", revision, percent_decoded(path));
}

}  // namespace lens::remote
