// S3's errors. Their bodies echo keys, tokens and signatures, so only the code is ever printed.
#pragma once

#include <lens/sdk/error.hpp>

#include "transports/remote/http/message.hpp"

namespace lens::remote::s3 {

// Such as "NoSuchKey". Empty if the answer has none.
std::string error_code(const Response& answer);
// The code, or else the status.
std::string cause_of(const Response& answer);

// Whether S3 or STS is busy or has timed out, which they may say with status 400.
bool is_passing_fault(const Response& answer);
// Whether newer temporary credentials might be accepted.
bool suggests_expiry(const Response& answer);
// Whether it is the action that is not permitted, rather than the credentials that are wrong.
bool lacks_permission(const Response& answer);

// `identity` is a sentence that says which credentials were sent.
Error refusal(const std::string& name, const Response& answer, const std::string& identity);

}  // namespace lens::remote::s3
