// Bytes as text. Both libraries behind it are only headers, so they add nothing to the time that a plugin takes to
// load.
#pragma once

#include <boost/nowide/utf/utf.hpp>
#include <string>
#include <string_view>

namespace encoding {

// Decodes and encodes single characters.
using Utf8 = boost::nowide::utf::utf_traits<char>;

// A file's text in UTF-8 without a byte order mark. UTF-16 and UTF-32 are recognised as Python's `json.loads` does it.
// Any other bytes stay as they are.
std::string to_utf8(std::string_view bytes);

}  // namespace encoding
