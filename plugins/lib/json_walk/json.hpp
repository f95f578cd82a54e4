// A small JSON document that Python wrote. Asking for what is not there gives an absent value, never an error.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/json_walk/json_walk.hpp"

namespace json_walk {

class Json {
 public:
  // Absent if Python would refuse the text, and `error` says why.
  static Json parse(std::string_view text, std::optional<SyntaxError>* error = nullptr);

  // False if it is absent or null.
  explicit operator bool() const { return type_ != Type::null; }

  [[nodiscard]] Type type() const { return type_; }
  const Json& operator[](std::string_view key) const;
  // Those of an array or an object.
  [[nodiscard]] const std::vector<Json>& members() const { return members_; }
  [[nodiscard]] std::string_view key() const { return key_; }

  // Empty unless it is a string.
  [[nodiscard]] std::string_view text() const;
  [[nodiscard]] std::optional<std::int64_t> integer() const;
  [[nodiscard]] std::optional<double> number() const;
  [[nodiscard]] std::optional<bool> flag() const;
  // As Python's `if` sees it.
  [[nodiscard]] bool is_true() const;
  // A value that is no list stands for a list of one, and an absent one for none.
  [[nodiscard]] std::span<const Json> items() const;

 private:
  class Builder;

  Type type_ = Type::null;
  std::string key_;
  std::string text_;
  std::vector<Json> members_;
};

}  // namespace json_walk
