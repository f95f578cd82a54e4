// A small JSON document that declares a scheme. Asking for what is not there gives an absent value, never an error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/json_walk/json_walk.hpp"

namespace lens::quantization {

class Json {
 public:
  // Absent if the text is no JSON. Python's NaN and Infinity are read as null.
  static Json parse(std::string_view text);

  // False if it is absent or null.
  explicit operator bool() const { return type_ != json_walk::Type::null; }

  const Json& operator[](std::string_view key) const;
  // Those of an array or an object.
  [[nodiscard]] const std::vector<Json>& members() const { return members_; }
  [[nodiscard]] std::string_view key() const { return key_; }

  // Empty unless it is a string.
  [[nodiscard]] std::string_view text() const;
  [[nodiscard]] std::optional<std::int64_t> integer() const;
  [[nodiscard]] std::optional<double> number() const;
  [[nodiscard]] std::optional<bool> flag() const;

 private:
  class Builder;

  json_walk::Type type_ = json_walk::Type::null;
  std::string key_;
  std::string text_;
  std::vector<Json> members_;
};

}  // namespace lens::quantization
