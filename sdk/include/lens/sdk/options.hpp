#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "error.hpp"

namespace lens {

// Settings from the config or the command line. The host has already checked their types.
class Options {
 public:
  explicit Options(const lens_options* options) : options_(options) {}

  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const {
    lens_str value{};
    if (options_->get(options_, to_c(name), &value) == 0) return std::nullopt;
    return view(value);
  }

  [[nodiscard]] std::string_view text(std::string_view name) const {
    if (const auto value = find(name)) return *value;
    throw Error(LENS_FAILED, "the option '" + std::string(name) + "' is read but not declared");
  }

  [[nodiscard]] double number(std::string_view name) const {
    const std::string_view digits = text(name);
    double value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc{}) {
      throw Error(LENS_FAILED, "the option '" + std::string(name) + "' is not declared as a number");
    }
    return value;
  }

  [[nodiscard]] bool flag(std::string_view name) const { return find(name) == "true"; }

 private:
  const lens_options* options_;
};

}  // namespace lens
