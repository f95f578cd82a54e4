// Small phrases that the reports of several commands share.
#pragma once

#include <lens/sdk/render.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lens::folding {

// "1,024"
std::string with_commas(std::uint64_t count);

// "1 tensor", "1,024 tensors"
std::string counted(std::uint64_t count, std::string_view noun);

// "[768, 192]"
std::string bracketed(std::span<const std::uint64_t> shape);

std::string joined(std::span<const std::string> parts, std::string_view separator = ", ");

// With "..." in place of its middle, if it is longer than `bytes`.
std::string shortened(std::string_view text, std::size_t bytes);

// For JSON's null.
std::optional<std::string_view> unless_empty(std::string_view text);

// The first row of a table.
Row titles(std::initializer_list<const char*> words);

}  // namespace lens::folding
