// The bytes in which an analyzer's tally goes from one thread or rank to another, which runs the same build.
#pragma once

#include <cstring>
#include <lens/sdk/error.hpp>
#include <ranges>

namespace lens::tally {

template <class Value>
concept flat_range = std::ranges::contiguous_range<Value> && std::is_trivially_copyable_v<typename Value::value_type>;

// Appends a trivially copyable value, or a string, a vector or a map of such values.
template <class Value>
void put(std::string& bytes, const Value& value) {
  if constexpr (requires { value.second; }) {
    put(bytes, value.first);
    put(bytes, value.second);
  } else if constexpr (flat_range<Value>) {
    put(bytes, std::uint64_t{value.size()});
    bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(typename Value::value_type));
  } else if constexpr (std::ranges::range<Value>) {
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
    if constexpr (flat_range<Value>) {
      const auto count = take<std::uint64_t>();
      constexpr std::size_t each = sizeof(typename Value::value_type);
      if (rest.size() / each < count) throw Error(LENS_FAILED, too_short);
      value.resize(count);
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(value.data()), count * each));
    } else if constexpr (std::ranges::range<Value>) {
      for (auto left = take<std::uint64_t>(); left > 0; --left) value.push_back(take<typename Value::value_type>());
    } else {
      if (rest.size() < sizeof value) throw Error(LENS_FAILED, too_short);
      std::memcpy(&value, rest.data(), sizeof value);
      rest.remove_prefix(sizeof value);
    }
    return value;
  }

  template <class Map>
  void take_into(Map& map) {
    for (auto left = take<std::uint64_t>(); left > 0; --left) {
      auto& value = map[take<typename Map::key_type>()];
      value = take<typename Map::mapped_type>();
    }
  }
};

}  // namespace lens::tally
