// Where the Hub is, the user's token for it, and what its refusals mean.
#pragma once

#include <lens/sdk/error.hpp>

#include "http/message.hpp"

namespace lens::remote {

// Its path does not end in a slash.
Url hub_endpoint();
bool is_public_hub(const Url& url);
bool is_hub_offline();
// Before its variables are expanded.
std::string hub_home();

// Empty if there is none, or it must not be sent.
std::string hub_token();

Error hub_refusal(const std::string& name, const Response& response, bool has_token);

}  // namespace lens::remote
