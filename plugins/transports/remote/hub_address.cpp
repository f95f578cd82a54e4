#include "hub_address.hpp"

#include <lens/sdk/error.hpp>

#include "http/url.hpp"

namespace lens::remote {
namespace {

std::string take_segment(std::string_view& path) {
  std::string segment(path.substr(0, path.find('/')));
  path.remove_prefix(std::min(segment.size() + 1, path.size()));
  return segment;
}

}  // namespace

HubAddress HubAddress::parse(std::string_view address) {
  std::string_view rest = address.substr(address.find("://") + 3);
  HubAddress parsed{"models", take_segment(rest), "main", ""};
  if (parsed.repository == "datasets" || parsed.repository == "spaces" || parsed.repository == "models") {
    parsed.kind = parsed.repository;
    parsed.repository = take_segment(rest);
  }
  // The oldest models, such as gpt2, can be named without an owner.
  if (!rest.empty() && parsed.repository.find('@') == std::string::npos) parsed.repository += '/' + take_segment(rest);
  if (const std::size_t at = parsed.repository.find('@'); at != std::string::npos) {
    parsed.revision = percent_decoded(parsed.repository.substr(at + 1));
    parsed.repository.erase(at);
    if (parsed.revision == "refs" && (rest.starts_with("pr/") || rest.starts_with("convert/"))) {
      parsed.revision += '/' + take_segment(rest);
      parsed.revision += '/' + take_segment(rest);
    }
  }
  if (parsed.repository.empty() || parsed.revision.empty() ||
      percent_encoded(parsed.repository, "/") != parsed.repository) {
    throw unsupported("a Hub address has the form hf://owner/name[@revision][/path]. Check its spelling.");
  }
  parsed.path = rest;
  return parsed;
}

}  // namespace lens::remote
