// What every part of the host needs.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lens/sdk/error.hpp>

namespace lens::core {

using Shape = std::vector<std::uint64_t>;

// A mistake in the command line or a config. Like anything else that cannot be checked, it is exit 2.
inline Error usage_error(const std::string& message) { return unsupported(message); }
inline Error plugin_error(const std::string& message) { return {LENS_FAILED, message}; }

// A copy of a plugin's struct in which the fields that its version lacks are zero.
template <class Struct>
Struct widened(const Struct* theirs) {
  if (theirs == nullptr) throw plugin_error("a required pointer is NULL");
  Struct ours{};
  std::memcpy(&ours, theirs, std::min<std::size_t>(theirs->struct_size, sizeof ours));
  return ours;
}

inline std::string copied(lens_str text) { return std::string(view(text)); }

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

constexpr std::uint64_t divide_up(std::uint64_t a, std::uint64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

}  // namespace lens::core
