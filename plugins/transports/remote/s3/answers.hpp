// What S3 and STS answer. Errors echo keys, tokens and signatures, so only their code is ever printed.
#pragma once

#include <pugixml.hpp>
#include <string>
#include <string_view>

#include <lens/sdk/error.hpp>

#include "transports/remote/http/message.hpp"
#include "transports/remote/store.hpp"

namespace lens::remote::s3 {

// As in botocore, elements go by their local names, whatever their namespace.
// Empty unless it is one whole document, without a document type: that could define entities.
pugi::xml_document parse_xml(std::string_view text);

std::string_view local_name(pugi::xml_node element);

// The text of the first element of this name, at any depth. Empty if there is none.
std::string xml_text(pugi::xml_node within, std::string_view name);

// An answer to ListObjectsV2 for `prefix`. Nothing if it is none, if an entry cannot be read, or if it is incomplete
// and cannot be continued.
std::optional<Page> parse_page(const pugi::xml_document& answer, std::string_view prefix);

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
