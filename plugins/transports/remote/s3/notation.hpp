// The small notations that AWS uses in its files and answers.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lens::remote::s3 {

// Whether it is not empty, and has only ASCII letters, digits and the characters in `others`.
bool is_word(std::string_view text, std::string_view others = "");

// Split as Python's shlex does: quotes and backslashes count, and nothing is expanded. Nothing if a quote stays open.
std::optional<std::vector<std::string>> shell_words(std::string_view command);

// "2030-01-02T03:04:05Z", also with a fraction or an offset.
std::optional<std::chrono::system_clock::time_point> parse_time(const std::string& text);

}  // namespace lens::remote::s3
