// The XML of S3 and STS. As in botocore, elements go by their local names, whatever their namespace.
#pragma once

#include <pugixml.hpp>
#include <string>
#include <string_view>

namespace lens::remote::s3 {

// Empty unless it is one whole document, without a document type: that could define entities.
pugi::xml_document parse_xml(std::string_view text);

std::string_view local_name(pugi::xml_node element);

// The text of the first element of this name, at any depth. Empty if there is none.
std::string xml_text(pugi::xml_node within, std::string_view name);

}  // namespace lens::remote::s3
