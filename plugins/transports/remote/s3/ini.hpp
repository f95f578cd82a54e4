// AWS's files, which are in the dialect of Python's configparser.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace lens::remote::s3 {

// Names are in lower case. A value that goes on over several lines has a "\n" before each later one.
using Section = std::map<std::string, std::string>;
// By heading, in the order of the file. Each has inherited the settings of [DEFAULT].
using Sections = std::vector<std::pair<std::string, Section>>;

// LENS_DENIED, with `path` and the line, for a text that botocore refuses.
Sections parse_ini(const std::string& text, const std::string& path);

// A setting in the indented block below another, such as "s3 =". Empty if there is none.
std::string nested_value(const std::string& block, const std::string& name);

}  // namespace lens::remote::s3
