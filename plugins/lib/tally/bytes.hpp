// The bytes in which an analyzer's tally goes from one thread or rank to another, which runs the same build.
#pragma once

#include <cstring>
#include <lens/sdk/error.hpp>
#include <ranges>

namespace lens::tally {

// Appends a trivially copyable value, or a string or a vector of such values.
template <class Value>
void put(std::string& bytes, const Value& value) {
  if constexpr (std::ranges::range<Value>) {
    put(bytes, std::uint64_t{value.size()});
    for (const auto& element : value) put(bytes, element);
  } else {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

// Takes back what was put, in the same order.
struct Reader {
  std::string_view rest;
  const char* too_short;  // the message of the error

  template <class Value>
  Value take() {
    Value value{};
    if constexpr (std::ranges::range<Value>) {
      for (auto left = take<std::uint64_t>(); left > 0; --left) value.push_back(take<typename Value::value_type>());
    } else {
      if (rest.size() < sizeof value) throw Error(LENS_FAILED, too_short);
      std::memcpy(&value, rest.data(), sizeof value);
      rest.remove_prefix(sizeof value);
    }
    return value;
  }
};

}  // namespace lens::tally
