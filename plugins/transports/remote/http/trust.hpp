// The authorities that TLS connections trust.
#pragma once

#include <curl/curl.h>

#include <string>

#include "message.hpp"

namespace lens::remote {

// The file of authorities that the request or a variable names, or else the system's.
std::string ca_bundle(const Request& request);

// libcurl would parse the whole bundle for each handle, so it is parsed here, once for all of them.
void configure_trust(CURL* handle, const Request& request);

}  // namespace lens::remote
