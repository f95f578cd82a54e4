// What every part of the host needs.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lens/sdk/error.hpp>

#include "support/shape.hpp"

namespace lens::core {

using detail::guarded;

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

template <class Range, class Value, class Projection = std::identity>
bool contains(const Range& range, const Value& value, Projection projection = {}) {
  return std::ranges::any_of(range, [&](const auto& item) { return std::invoke(projection, item) == value; });
}

// One text for each item, such as its name.
template <class Range, class Projection>
std::vector<std::string> texts_of(const Range& range, Projection projection) {
  std::vector<std::string> texts;
  for (const auto& item : range) texts.emplace_back(std::invoke(projection, item));
  return texts;
}

constexpr std::uint64_t divide_up(std::uint64_t a, std::uint64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

}  // namespace lens::core
