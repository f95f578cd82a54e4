// Small helpers for settings and header values.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include <lens/text.hpp>

namespace lens::remote::text {

std::string_view trimmed(std::string_view text);
std::string base64(std::string_view bytes);

// With $NAME, ${NAME} and a leading ~ replaced, as Python's clients do in the paths of their settings.
std::string expanded_path(std::string_view path);

// The first that is not empty, if any.
std::string first_of(std::initializer_list<std::string> candidates);

}  // namespace lens::remote::text
