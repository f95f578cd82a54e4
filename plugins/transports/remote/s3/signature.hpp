// AWS Signature Version 4. libcurl has its own, but its older versions sign queries and many keys wrongly.
#pragma once

#include <ctime>

#include "transports/remote/http/message.hpp"

namespace lens::remote::s3 {

struct Credentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token = {};
  std::string source = {};  // for messages: "the profile 'team'"

  bool operator==(const Credentials&) const = default;
};

using Parameters = std::map<std::string, std::string>;

// Sorted and escaped as a signature needs it. It also serves as the body of a form.
std::string canonical_query(const Parameters& parameters);

// Signs a request to S3 with all the headers that it has so far. Its path and query must be canonical already.
void sign(Request& request, const Credentials& credentials, std::string_view region, std::time_t now);

}  // namespace lens::remote::s3
