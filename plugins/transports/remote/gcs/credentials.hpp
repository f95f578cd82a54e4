// Google's application default credentials.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transports/remote/credentials/refreshing.hpp"
#include "transports/remote/http/client.hpp"

namespace lens::remote::gcs {

struct Credentials {
  std::string source;  // where they come from, for messages
  // An access token, which is empty if the source turns out to have none.
  std::function<Expiring<std::string>()> obtain;
  std::string quota_project = {};
  std::string project = {};
};

// From the file in GOOGLE_APPLICATION_CREDENTIALS, else gcloud's file, else the metadata server. Makes no request.
Credentials default_credentials(Client& client);

// A JSON Web Token (RFC 7519) signed with RS256, or nothing if `pem` is not an unencrypted private RSA key.
std::optional<std::string> signed_jwt(std::string_view header, std::string_view claims, std::string_view pem);

}  // namespace lens::remote::gcs
