#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lens::remote::gcs {

// A JSON Web Token (RFC 7519) signed with RS256, or nothing if `pem` is not an unencrypted private RSA key.
std::optional<std::string> signed_jwt(std::string_view header, std::string_view claims, std::string_view pem);

}  // namespace lens::remote::gcs
