#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <span>

// g++ 12 takes the inline buffer for the only one.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif
#include <boost/container/small_vector.hpp>
#pragma GCC diagnostic pop

namespace lens::core {

// One number for each axis. A save of many ranks has several for each rank's piece of each tensor, so those of a
// matrix lie in the object itself, and move with it.
class Shape : public boost::container::small_vector<std::uint64_t, 2> {
 public:
  using small_vector::small_vector;

  // Boost's own iterators do not count as contiguous.
  [[nodiscard]] std::uint64_t* begin() { return data(); }
  [[nodiscard]] std::uint64_t* end() { return data() + size(); }
  [[nodiscard]] const std::uint64_t* begin() const { return data(); }
  [[nodiscard]] const std::uint64_t* end() const { return data() + size(); }

  bool operator==(const Shape& other) const { return std::ranges::equal(*this, other); }
  std::strong_ordering operator<=>(const Shape& other) const {
    return std::lexicographical_compare_three_way(begin(), end(), other.begin(), other.end());
  }
};

}  // namespace lens::core
