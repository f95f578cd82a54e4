#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <iterator>
#include <span>
#include <utility>

// g++ 12 takes the inline buffer for the only one.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif
#include <boost/container/small_vector.hpp>
#pragma GCC diagnostic pop

namespace lens::core {

// A list that mostly has one or two items, and then allocates nothing.
template <class Item>
using Few = boost::container::small_vector<Item, 2>;

// One number for each axis. Each tensor has four, and a save of many ranks has more for each rank's piece. So those of
// a matrix lie in the object itself, which takes 24 bytes where `Few` takes 40.
class Shape {
 public:
  using value_type = std::uint64_t;

  Shape() = default;
  explicit Shape(std::size_t count, std::uint64_t value = 0) { resize(count, value); }
  Shape(std::initializer_list<std::uint64_t> values) : Shape(values.begin(), values.end()) {}
  template <std::forward_iterator Iterator>
  Shape(Iterator first, Iterator last) : Shape(static_cast<std::size_t>(std::distance(first, last))) {
    std::copy(first, last, begin());
  }
  Shape(const Shape& other) : Shape(other.begin(), other.end()) {}
  Shape(Shape&& other) noexcept : size_(std::exchange(other.size_, 0)), values_(other.values_) {}
  Shape& operator=(Shape other) noexcept {
    std::swap(size_, other.size_);
    std::swap(values_, other.values_);
    return *this;
  }
  ~Shape() {
    if (size_ > most_inside) delete[] values_.outside;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::uint64_t* data() { return size_ > most_inside ? values_.outside : values_.inside; }
  [[nodiscard]] const std::uint64_t* data() const { return size_ > most_inside ? values_.outside : values_.inside; }
  [[nodiscard]] std::uint64_t* begin() { return data(); }
  [[nodiscard]] std::uint64_t* end() { return data() + size_; }
  [[nodiscard]] const std::uint64_t* begin() const { return data(); }
  [[nodiscard]] const std::uint64_t* end() const { return data() + size_; }
  [[nodiscard]] std::uint64_t front() const { return *begin(); }
  [[nodiscard]] std::uint64_t back() const { return end()[-1]; }
  std::uint64_t& operator[](std::size_t axis) { return data()[axis]; }
  const std::uint64_t& operator[](std::size_t axis) const { return data()[axis]; }

  void resize(std::size_t count, std::uint64_t value = 0) {
    Shape resized;
    if (count > most_inside) resized.values_.outside = new std::uint64_t[count];
    resized.size_ = count;
    for (std::size_t axis = 0; axis < count; ++axis) resized[axis] = axis < size_ ? data()[axis] : value;
    *this = std::move(resized);
  }
  void push_back(std::uint64_t value) { resize(size_ + 1, value); }
  void clear() { *this = Shape(); }

  bool operator==(const Shape& other) const { return std::ranges::equal(*this, other); }
  std::strong_ordering operator<=>(const Shape& other) const {
    return std::lexicographical_compare_three_way(begin(), end(), other.begin(), other.end());
  }

 private:
  static constexpr std::size_t most_inside = 2;

  std::size_t size_ = 0;
  union {
    std::uint64_t inside[most_inside];
    std::uint64_t* outside;
  } values_{};
};

}  // namespace lens::core
