#include "formats/dcp/names.hpp"

#include <string>

namespace dcp {

std::optional<std::uint32_t> parse_number(std::string_view digits) {
  if (digits.empty() || digits.size() > 9 || digits.find_first_not_of("0123456789") != std::string_view::npos) {
    return std::nullopt;
  }
  return static_cast<std::uint32_t>(std::stoul(std::string(digits)));
}

std::optional<std::uint32_t> rank_of(std::string_view name, std::string_view suffix) {
  if (!name.starts_with("__") || !name.ends_with(suffix)) return std::nullopt;
  name = name.substr(2, name.size() - 2 - suffix.size());
  return parse_number(suffix == data_suffix ? name.substr(0, name.find('_')) : name);
}

}  // namespace dcp
