// Values as bytes, between processes that run the same build of lens.
#pragma once

#include <functional>
#include <tuple>
#include <type_traits>

#include "support/basics.hpp"

namespace lens::core {

template <class Value>
concept Scalar = std::is_arithmetic_v<Value> || std::is_enum_v<Value>;

// A struct travels if it has `auto fields() { return std::tie(...); }`.
class WireWriter {
 public:
  template <class... Values>
  WireWriter& operator()(const Values&... values) {
    (put(values), ...);
    return *this;
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  template <class Value>
  void put(const Value& value) {
    if constexpr (Scalar<Value>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::is_convertible_v<Value, std::string_view>) {
      put(std::string_view(value).size());
      bytes_ += value;
    } else if constexpr (requires { value.size(); }) {
      put(value.size());
      for (const auto& item : value) put(item);
    } else {
      std::apply(std::ref(*this), const_cast<Value&>(value).fields());
    }
  }

  std::string bytes_;
};

class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  template <class... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }

 private:
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw unavailable("a rank sent less than it should have. Run the same lens on all.");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class Value>
  void get(Value& value) {
    if constexpr (Scalar<Value>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else if constexpr (requires { value.size(); }) {
      std::size_t count = 0;
      get(count);
      if constexpr (std::is_same_v<Value, std::string>) {
        value = take(count);
      } else {
        for (value.clear(); value.size() < count;) get(value.emplace_back());
      }
    } else {
      std::apply(std::ref(*this), value.fields());
    }
  }

  std::string_view rest_;
};

}  // namespace lens::core
