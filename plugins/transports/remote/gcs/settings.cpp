#include "settings.hpp"

#include "transports/remote/http/client.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::remote::gcs {
namespace {

Url with_scheme(const std::string& address, const char* usual_scheme) {
  return Url::parse_endpoint(address.find("://") == std::string::npos ? usual_scheme + address : address);
}

// gcloud's override includes the version, and the client libraries' do not.
std::string api_root(const Url& url) {
  constexpr const char* version = "/storage/v1";
  std::string root = url.display();
  while (root.ends_with('/')) root.pop_back();
  return root.ends_with(version) ? root : root + version;
}

}  // namespace

Endpoint storage_endpoint() {
  if (const std::string emulator = environment("STORAGE_EMULATOR_HOST"); !emulator.empty()) {
    return {api_root(with_scheme(emulator, "http://")), true};
  }
  const std::string address = text::first_of({environment("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"),
                                              environment("API_ENDPOINT_OVERRIDE"), "storage.googleapis.com"});
  return {api_root(with_scheme(address, "https://"))};
}

std::optional<MetadataServer> metadata_server() {
  if (lowered(environment("NO_GCE_CHECK")) == "true") return std::nullopt;
  const std::string named = text::first_of(
      {environment("GCE_METADATA_HOST"), environment("GCE_METADATA_ROOT"), environment("GCE_METADATA_IP")});
  // By number, since looking up its name can take many seconds outside Google's cloud.
  return MetadataServer{with_scheme(text::first_of({named, "169.254.169.254"}), "http://"), !named.empty()};
}

std::string gcloud_credentials_path() {
  return text::first_of({environment("CLOUDSDK_CONFIG"), text::expanded_path("~/.config/gcloud")}) +
         "/application_default_credentials.json";
}

}  // namespace lens::remote::gcs
